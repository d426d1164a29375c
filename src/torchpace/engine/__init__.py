"""The one way in which cases are measured. It knows no kind of case, and no git, store or asv."""

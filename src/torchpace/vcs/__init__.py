"""Git repositories, the working tree, and the histories that are generated from release lists."""

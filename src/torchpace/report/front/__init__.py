"""The site's front page: conclusions drawn here, and shown by the scripts in static/."""

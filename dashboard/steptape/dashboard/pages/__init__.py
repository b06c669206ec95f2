"""One module for each page. app.py lists them."""

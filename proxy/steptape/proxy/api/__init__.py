"""The control API: a module of routes for each topic, listed in `app.py`."""

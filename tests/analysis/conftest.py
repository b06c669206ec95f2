from tests.store.conftest import new_url, opened, postgres, store, url  # noqa: F401

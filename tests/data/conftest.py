from tests.service.conftest import database_url, make_store, own_settings, postgres, serve  # noqa: F401

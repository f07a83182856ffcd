from tests.service.conftest import make_store, own_settings, serve  # noqa: F401

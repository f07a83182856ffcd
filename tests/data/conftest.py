from tests.service.conftest import database_url, make_store, own_settings, postgres, serve  # noqa: F401
from tests.service.test_s3 import s3  # noqa: F401

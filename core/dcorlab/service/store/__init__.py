"""What the server and the workers share: the database, stored files and the queue."""

from dcorlab.service.store.database import Database
from dcorlab.service.store.files import Files
from dcorlab.service.store.settings import Settings


class Store:
    """Connects lazily. A service calls `migrate.migrate(store.database)` before anything else."""

    def __init__(self, settings: Settings) -> None:
        for folder in (settings.cache_dir, settings.scratch_dir):
            folder.mkdir(parents=True, exist_ok=True)
        self.settings = settings
        self.database = Database(settings)
        self.files = Files(settings)

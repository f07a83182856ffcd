"""What the service offers, and how it is doing."""

from dcorlab.client.connection import Connection
from dcorlab.service.schemas import DiskUse, Health, KindInfo, Models, Worker


class ServiceMethods(Connection):
    def health(self) -> Health:
        """Raises `ApiError` unless the service is ready."""
        return Health.model_validate(self._request("GET", "/health").json())

    def kinds(self) -> list[KindInfo]:
        return [KindInfo.model_validate(kind) for kind in self._request("GET", "/kinds").json()]

    def models(self) -> Models:
        return Models.model_validate(self._request("GET", "/models").json())

    def workers(self) -> list[Worker]:
        return [Worker.model_validate(worker) for worker in self._request("GET", "/workers").json()]

    def disk_use(self) -> DiskUse:
        return DiskUse.model_validate(self._request("GET", "/disk").json())

"""What the service offers, and how it is doing."""

from dcorlab.client.connection import Connection, segment
from dcorlab.service.schemas import Deleted, DiskUse, Health, KindInfo, Models, Worker


class ServiceMethods(Connection):
    def health(self) -> Health:
        """Raises `ApiError` unless the service is ready."""
        return Health.model_validate(self._request("GET", "/health").json())

    def kinds(self) -> list[KindInfo]:
        return [KindInfo.model_validate(kind) for kind in self._request("GET", "/kinds").json()]

    def models(self) -> Models:
        return Models.model_validate(self._request("GET", "/models").json())

    def layers(self, model: str) -> list[str]:
        """The usual choices for a spec's `layers`; empty if the server cannot tell."""
        return self._request("GET", "/models/layers", params={"model": model}, patient=True).json()

    def workers(self) -> list[Worker]:
        return [Worker.model_validate(worker) for worker in self._request("GET", "/workers").json()]

    def disk_use(self) -> DiskUse:
        return DiskUse.model_validate(self._request("GET", "/disk").json())

    def deleted(self) -> list[Deleted]:
        """The jobs and uploads that can be restored, the latest first."""
        return [Deleted.model_validate(entry) for entry in self._request("GET", "/deleted").json()]

    def restore(self, deleted_id: str, name: str | None = None) -> Deleted:
        """Undo a deletion. `name` is for an upload whose own has been used again."""
        response = self._request("POST", f"/deleted/{segment(deleted_id)}/restore", params={"name": name})
        return Deleted.model_validate(response.json())

    def purge(self, deleted_id: str, *, force: bool = False) -> None:
        """Remove something deleted for good, with its files. `force` cancels the jobs that need it."""
        self._request("DELETE", f"/deleted/{segment(deleted_id)}", params={"force": force}, patient=True)

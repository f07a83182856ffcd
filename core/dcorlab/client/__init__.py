"""The REST API from Python."""

from dcorlab.client.connection import ApiError
from dcorlab.client.inputs import InputMethods
from dcorlab.client.jobs import JobMethods
from dcorlab.client.service import ServiceMethods

__all__ = ["ApiError", "Client"]


class Client(JobMethods, InputMethods, ServiceMethods):
    """All that the dashboard can do. Refusals raise `ApiError`.

    with Client("http://127.0.0.1:8000") as client:
        job = client.wait(client.submit({"kind": "train", "preset": "shapes4-adversarial"}))
        print(job.summary, client.results(job))
    """

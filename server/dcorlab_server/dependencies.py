"""What routes have injected."""

from typing import Annotated

from fastapi import Depends, Request

from dcorlab.store import Store


async def _store(request: Request) -> Store:
    return request.app.state.store


StoreDep = Annotated[Store, Depends(_store)]

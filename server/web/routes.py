"""Every page's router, and the files that pages load."""

from importlib.resources import files

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.staticfiles import StaticFiles

from hushtrace.server.access import public
from hushtrace.server.web import compare, costs, health, hotspots, privacy, review, run, runs, sign_in

router = APIRouter(include_in_schema=False)
for module in (sign_in, run, compare, health, costs, runs, hotspots, review, privacy):
    router.include_router(module.router)

_FILES = StaticFiles(directory=str(files("hushtrace.server.web") / "static"))


@router.get("/static/{name:path}", dependencies=[Depends(public)])
async def static(name: str, request: Request) -> Response:
    """A browser keeps the file, and asks each time whether it has changed."""
    if "\0" in name:
        raise HTTPException(404)
    reply = await _FILES.get_response(name, request.scope)
    reply.headers.update({"Cache-Control": "no-cache", "X-Content-Type-Options": "nosniff"})
    return reply

"""GET /: the chat page."""

import base64
import hashlib
from importlib import resources

from fastapi import APIRouter, Response
from fastapi.responses import HTMLResponse


def create_router() -> APIRouter:
    """The route. Its policy lets the browser run the page's own script and style, and reach only this server."""
    router = APIRouter()
    page = resources.files("ortgen.server").joinpath("page.html").read_text("utf-8")
    policy = (
        f"default-src 'none'; connect-src 'self'; img-src data:; script-src {_digest(page, 'script')}; "
        f"style-src {_digest(page, 'style')}; frame-ancestors 'none'"
    )

    @router.get("/")
    async def chat_page() -> Response:
        return HTMLResponse(page, headers={"Content-Security-Policy": policy})

    return router


def _digest(page: str, tag: str) -> str:
    content = page.partition(f"<{tag}>")[2].partition(f"</{tag}>")[0]
    return f"'sha256-{base64.b64encode(hashlib.sha256(content.encode()).digest()).decode()}'"

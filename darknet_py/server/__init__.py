"""Models behind HTTP: DeepStack's protocol, routes of our own, and a page."""

from darknet_py.common.installs import needs_extra

with needs_extra("serve", "serving"):
    import python_multipart  # noqa: F401  (Starlette would miss it only at the first upload)
    import uvicorn  # noqa: F401

    from darknet_py.server.app import create_app

__all__ = ["create_app"]

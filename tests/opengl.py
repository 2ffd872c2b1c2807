"""Tests that draw skip where OpenGL is missing, and fail there if MAQAC_REQUIRE_GL=1."""

import os

import pytest

from maqac_envs.rendering.opengl import painter


def require_gl():
    try:
        painter()
    except ValueError as error:
        if os.environ.get("MAQAC_REQUIRE_GL") == "1":
            raise
        pytest.skip(str(error))

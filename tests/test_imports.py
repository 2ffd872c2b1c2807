"""The import graph of the three packages."""

import graphlib

import grimp
import pytest

PACKAGES = "maqac", "maqac_envs", "maqac_rollout"


@pytest.fixture(scope="module")
def graph():
    """It has the imports inside functions and those under `TYPE_CHECKING` too."""
    return grimp.build_graph(*PACKAGES, cache_dir=None)


@pytest.mark.parametrize("package", PACKAGES)
def test_no_module_imports_itself_through_others(graph, package):
    modules = {package, *graph.find_descendants(package)}
    imports = {module: graph.find_modules_directly_imported_by(module) for module in modules}
    graphlib.TopologicalSorter(imports).prepare()  # its error lists a cycle

"""The package's files can be read one at a time, from the bottom up."""

from graphlib import TopologicalSorter

import grimp


def test_no_files_import_each_other_in_a_cycle():
    """Imports inside functions count, and so do those for type checking."""
    graph = grimp.build_graph("recordkit", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    order = list(TopologicalSorter(imports).static_order())  # Its error lists a cycle.
    assert order.index("recordkit.dataset.split") < order.index("recordkit.loader.loader")

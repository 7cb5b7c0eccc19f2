"""The source can be read from the bottom up."""

import grimp
import networkx as nx

PACKAGES = ("lmsnet", "lmsnet_node", "lmsnet_deploy", "lmsnet_coordinator")


def test_no_files_import_each_other_in_a_circle_even_for_their_types():
    imports = grimp.build_graph(*PACKAGES, cache_dir=None)
    graph = nx.DiGraph((a, b) for a in imports.modules for b in imports.find_modules_directly_imported_by(a) if a != b)
    assert len(graph) > 200
    assert [group for group in nx.strongly_connected_components(graph) if len(group) > 1] == []

import linklm


def test_the_embedded_network_has_summaries_classes_tags_and_two_relations():
    network = linklm.prepare(source="python-api")
    ids = network.nodes["id"].to_pylist()
    node = network.nodes.take([ids.index("numpy.linalg.svd")]).to_pylist()[0]
    assert (node["text"], node["label"]) == ("Singular Value Decomposition.", "numpy.linalg")
    assert "hermitian" in node["tags"]
    assert {"numpy.argmax", "numpy.argmin"} in [{ids[source], ids[target]} for source, target in network.links()]
    assert {name.split(".")[0] for name in ids} == {"numpy", "scipy", "sklearn", "pandas"}
    assert network.relations == ["see_also"]
    assert min(network.report()["links_by_relation"][name] for name in ("see_also", "example_calls")) > 2000

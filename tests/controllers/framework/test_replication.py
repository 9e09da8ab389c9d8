from sublet.controllers.framework.replication import ReplicatedTable, apply_delta


def test_a_follower_that_applies_every_delta_has_the_owners_rows():
    table, replica = ReplicatedTable(), {}
    table.replace({"kept": 1, "changed": 2, "deleted": 3})
    apply_delta(replica, table.take_delta())

    table.replace({"kept": 1, "changed": 4, "added": 5})
    delta = table.take_delta()

    assert delta == {"changed": 4, "deleted": None, "added": 5}
    assert apply_delta(replica, delta) == {"changed": 2, "deleted": 3, "added": None}
    assert replica == table.rows


def test_a_full_report_has_every_row_and_leaves_nothing_to_report():
    table = ReplicatedTable({"stored": 1})

    assert [table.put("new", 2), table.put("new", 2), table.put("unknown", None)] == [True, False, False]
    assert table.take_delta(full=True) == {"stored": 1, "new": 2}
    assert table.take_delta() == {}

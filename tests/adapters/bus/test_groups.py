"""Consumer groups behave the same on both buses."""

import asyncio
import random

import pytest

from sublet.adapters.bus.assignment import assign_partitions
from sublet.controllers.framework.bus import Topic
from tests.adapters.bus.steps import joined, next_assignment

ALL = {0, 1, 2, 3}


async def test_members_split_the_partitions_and_one_that_leaves_hands_its_own_on(bus, name, partitions):
    async with joined(bus, name) as (first, alone):
        assert alone == ALL
        async with joined(bus, name) as (_, given):
            assert len(given) == 2
            assert await next_assignment(first) == ALL - given
        assert await next_assignment(first) == ALL


async def test_a_member_keeps_what_it_has_where_it_can(bus, name, partitions):
    async with joined(bus, name) as (first, _), joined(bus, name) as (second, second_owned):
        owned = {first: await next_assignment(first), second: second_owned}
        async with joined(bus, name) as (_, given):
            [giver] = [member for member in owned if given < owned[member]]
            assert await next_assignment(giver) == owned[giver] - given
        assert await next_assignment(giver) == owned[giver]


async def test_a_newcomer_does_not_disturb_the_holder_of_the_only_partition(bus, name):
    await bus.create([Topic(name, 1, None)])
    async with joined(bus, name) as (leader, held):
        assert held == {0}
        for _ in range(3):
            async with joined(bus, name) as (_, given):
                assert given == set()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(anext(leader), 0.3)


async def test_a_member_still_gets_changes_after_a_cancelled_wait(bus, name, partitions):
    async with joined(bus, name) as (first, _):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(anext(first), 0.01)
        async with joined(bus, name) as (_, given):
            assert await next_assignment(first) == ALL - given


async def test_each_group_has_its_own_assignment(bus, name, partitions):
    async with bus.join_group(f"{name}.a", name) as one, bus.join_group(f"{name}.b", name) as other:
        assert await next_assignment(one) == await next_assignment(other) == ALL


def test_an_assignment_is_complete_and_even_and_no_member_both_gains_and_loses():
    chance = random.Random(1)
    for partitions in range(1, 13):
        assignments = {}
        for _ in range(50):
            owned = {
                member: assignments.get(member, set())
                for member in chance.sample("abcdef", chance.randint(1, 6))
            }
            assignments = assign_partitions(partitions, owned)
            sizes = [len(assignment) for assignment in assignments.values()]
            assert sorted(number for assignment in assignments.values() for number in assignment) == list(
                range(partitions)
            )
            assert max(sizes) - min(sizes) <= 1
            assert all(
                assignment <= owned[member] or assignment >= owned[member]
                for member, assignment in assignments.items()
            )


def test_of_two_claims_to_a_partition_the_first_wins():
    assert assign_partitions(1, {"present": [0], "returning": [0]}) == {"present": {0}, "returning": set()}

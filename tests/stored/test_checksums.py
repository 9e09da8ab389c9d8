"""Some stored values are hashes of objects. Renaming a class or a field must not change them."""

from dataclasses import astuple, make_dataclass

from sublet.controllers.framework.cluster import Failure
from sublet.controllers.framework.constraints import Constraints, Requirement, Toleration
from sublet.controllers.framework.serialization import checksum
from sublet.controllers.framework.shapes import PodShape

IN_ZONE = ((Requirement("zone", "In", ("a",)),),)


def test_the_fingerprint_that_seats_store_keeps_its_value():
    constraints = Constraints({"disk": "ssd", "arch": "arm"}, IN_ZONE, (Toleration("gpu"),))
    shape = PodShape({"pods": 1000, "cpu": 500}, constraints, (IN_ZONE,), True, Failure("Why", "Because."))

    assert shape.fingerprint == 2918054551


def test_a_checksum_depends_on_values_and_not_on_names():
    toleration = Toleration("gpu", "yes")
    renamed = make_dataclass("Renamed", ["a", "b", "c"])(*astuple(toleration))

    assert checksum(renamed) == checksum(toleration) != checksum(Toleration("gpu", "no"))

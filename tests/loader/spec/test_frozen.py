import dataclasses
import pickle

import pytest

from opfactory.ds_prebuilt_ops.spec.frozen import frozen


@frozen
class Quick:
    name: str
    number: int = 1


def test_it_behaves_as_a_frozen_dataclass():
    plain = dataclasses.make_dataclass("Quick", ["name", "number"], frozen=True)("a", 1)
    one = Quick("a")
    assert (repr(one), hash(one)) == (repr(plain), hash(plain))
    assert dataclasses.asdict(one) == dataclasses.asdict(plain)
    assert one == Quick("a", 1) == pickle.loads(pickle.dumps(one))
    assert one not in (plain, dataclasses.replace(one, number=2))
    with pytest.raises(dataclasses.FrozenInstanceError):
        one.name = "b"


def test_a_program_can_extend_it():
    @dataclasses.dataclass(frozen=True)
    class More(Quick):
        extra: int = 0

    assert More("a", extra=1) != More("a", extra=2)

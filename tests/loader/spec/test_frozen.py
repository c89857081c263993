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
    with pytest.raises(dataclasses.FrozenInstanceError):
        del one.name


@pytest.mark.parametrize(
    ("values", "named"),
    [((), {}), (("a", 1, 2), {}), (("a",), {"name": "b"}), (("a",), {"other": 1})],
)
def test_wrong_arguments_are_refused(values, named):
    with pytest.raises(TypeError, match="name"):
        Quick(*values, **named)


def test_each_gets_its_own_default_from_a_factory():
    @frozen
    class Holder:
        name: str
        items: list = dataclasses.field(default_factory=list)

    Holder("a").items.append(1)
    assert vars(Holder(name="b")) == {"name": "b", "items": []}


def test_a_program_can_extend_it():
    @dataclasses.dataclass(frozen=True)
    class More(Quick):
        extra: int = 0

    assert More("a", extra=1) != More("a", extra=2)

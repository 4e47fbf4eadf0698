"""The written keys, the resolved records and `Policy`'s arguments cannot drift apart."""

import inspect
from dataclasses import fields

import pytest

from fumehood.policies import schema
from fumehood.policies.audit.model import Limit
from fumehood.policies.model import Policy

TABLES = sorted(name.removesuffix("Policy") for name in vars(schema) if name.endswith("Policy"))


@pytest.mark.parametrize("table", TABLES)
def test_each_written_key_has_a_documented_field(table):
    keys, record = getattr(schema, f"{table}Keys"), getattr(schema, f"{table}Policy")
    assert list(keys.__annotations__) == [name.removesuffix("_") for name in record._fields]
    assert all(f" {name}: " in record.__doc__ for name in record._fields)
    assert all(f"`{key}`" in Policy.__init__.__doc__ for key in keys.__annotations__)


def test_policy_names_each_key_as_an_argument():
    keys = set(schema.PolicyKeys.__annotations__)
    assert set(inspect.signature(Policy).parameters) - {"unknown"} == keys
    assert {field.name for field in fields(Policy)} - {"sources"} == keys - {"extends"}


def test_the_audit_compares_every_limit():
    assert tuple(limit.value for limit in Limit) == schema.LimitsPolicy._fields

"""[fleet], and the names that a fleet has in Prefect."""

import re
from ipaddress import ip_address
from typing import Annotated
from zoneinfo import ZoneInfo, available_timezones

from pydantic import BeforeValidator, NonNegativeInt, field_validator
lazy from cronsim import CronSim, CronSimError

from nightbench.config.base import Seconds, Section, Strings, lowered
from nightbench.errors import InputError, suggest
from nightbench.records import DeviceKind, now

CONTROL = "control"  # the tag of the worker that runs the flows themselves, where nightbench.toml is
DEFAULT_NAME = "nightbench"
DEVICE_OF_TAG: dict[str, DeviceKind] = {"gpu": "cuda", "cuda": "cuda", "tpu": "tpu"}
_WORD = r"[a-z0-9][a-z0-9_.-]{0,39}"


def tags_of(kind: str) -> frozenset[str]:
    """The tags that a worker needs to be of this kind, such as `gpu+h100`."""
    tags = frozenset(tag.strip() for tag in kind.lower().split("+"))
    if not all(re.fullmatch(_WORD, tag) for tag in tags):
        raise InputError(
            f"'{kind}' is not a worker's tag. A tag has up to 40 letters, digits, '_', '.' and '-'. "
            'Write "gpu+h100" for a worker with both tags, and ["h100", "a100"] to run on each.'
        )
    return tags


def kind_of(text: str) -> str:
    """The one spelling of a kind of worker."""
    return "+".join(sorted(tags_of(text)))


def pool_name(fleet: str, kind: str) -> str:
    return f"{fleet}-{kind}"


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class CommitConfig(Section):
    """What is measured after a merge. An empty list means all."""

    suites: Strings = []
    workers: Strings = []
    device: Annotated[DeviceKind | None, BeforeValidator(lowered)] = None
    pattern: str | None = None


class FleetConfig(Section):
    name: Annotated[str, BeforeValidator(lowered)] = DEFAULT_NAME
    schedule: str = "0 2 * * *"
    timezone: str = "UTC"
    files: Strings = []  # patterns of further files that workers need
    commit: CommitConfig = CommitConfig()

    grace: Seconds = 2 * 3600  # for a night to begin
    deadline: Seconds = 12 * 3600  # for work that is sent to a pool, with its time in the queue
    worker_wait: Seconds = 900  # for a worker of the kind to come online
    outage: Seconds = 300  # for the store or the server to come back
    lost_after: Seconds = 120  # for a worker that Prefect has marked offline
    retries: NonNegativeInt = 2
    retry_delay: Seconds = 30
    poll: Seconds = 2

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str) -> str:
        if not re.fullmatch(r"[a-z0-9][a-z0-9-]{0,39}", name):
            raise ValueError(f"{name!r} cannot name a fleet. Use up to 40 letters, digits and '-'.")
        return name

    @field_validator("schedule")
    @classmethod
    def _check_schedule(cls, schedule: str) -> str:
        fix = 'Give minute, hour, day, month and weekday, such as "30 2 * * *" for 02:30 every night.'
        if len(fields := schedule.split()) != 5:
            raise ValueError(f"{schedule!r} is not a cron schedule. {fix}")
        try:
            next(CronSim(schedule, now()))
        except (CronSimError, StopIteration) as error:
            raise ValueError(f"{schedule!r} is not a cron schedule ({error or 'it never comes'}). {fix}") from None
        return " ".join(fields)

    @field_validator("timezone")
    @classmethod
    def _check_timezone(cls, name: str) -> str:
        try:
            return ZoneInfo(name).key
        except KeyError, ValueError, OSError:
            zones = {zone.lower(): zone for zone in available_timezones()}
        if known := zones.get(name.lower()):
            return known
        nearest = suggest(name, zones.values())
        fix = nearest if nearest.startswith("Did") else 'Give its IANA name, such as "Europe/Berlin".'
        raise ValueError(f"{name!r} is not a time zone. {fix}")

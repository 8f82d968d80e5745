"""The controller that a study tunes."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from qube_rt.controllers.declarations import balances_only, drops_pendulum
from qube_rt.controllers.tuner.parameters import Parameters
from qube_rt.controllers.tuner.search.space import Space, Values, with_values
from qube_rt.controllers.tuner.storage.fingerprints import fingerprint
from qube_rt.controllers.tuner.storage.record import Part, Subject
from qube_rt.controllers.tuner.study import Study
from qube_rt.controllers.tuner.task import is_upright
from qube_rt.factory.controllers import borrow_controller, check_settings_held, own_copy
from qube_rt.factory.lookup import ControllerSpec, default_controller, find_controller, raising_controller
from qube_rt.factory.records import record_of, trained_files
from qube_rt.factory.studies import load_once, unpack
from qube_rt.rt_core.control.contract import prepare
from qube_rt.rt_core.episode import Prepared
from qube_rt.rt_core.errors import InputError, number
from qube_rt.rt_core.io.store import check_fits
from qube_rt.rt_core.protocols import Setup


@dataclass(frozen=True)
class Candidate:
    """The controller being tuned. Its files are read once, so editing them cannot change a running study."""

    spec: ControllerSpec
    balance: ControllerSpec | None
    parts: tuple[Part, Part | None]
    settings: dict[str, Any]
    setup: Setup
    of_balancer: bool  # whether the wrapped balance controller is tuned, and not its wrapper

    @classmethod
    def of(
        cls,
        spec: ControllerSpec | None,
        settings: Mapping[str, Any] | None,
        balance: ControllerSpec | None,
        setup: Setup,
        x0: list[float] | None,
    ) -> "Candidate":
        plant = setup.plant.name
        request = unpack(default_controller(plant) if spec is None else spec, settings, balance)
        for name, subject in request.studies.items():
            check_fits(name, (subject.plant, subject.period), plant, setup.period)
        (spec, part), balance = load_once(request.spec), request.balance
        needs_raising = balances_only(spec) and balance is None and not is_upright(setup.plant, x0)
        if needs_raising and (raiser := raising_controller(setup.plant)):
            (spec, part), balance = load_once(raiser), spec
        balance, inner = (None, None) if balance is None else load_once(balance)
        return cls(spec, balance, (part, inner), request.settings, setup, inner is not None)

    @property
    def label(self) -> str:
        return (self.parts[1] or self.parts[0]).name

    @property
    def balances(self) -> bool:
        """Whether it is known to hold the pendulum up. For a user's own controller, the first trial decides."""
        plant, found = self.setup.plant, find_controller(self.spec)[0]
        return bool(plant.upright) and not self.parts[0].own and not drops_pendulum(found, plant)

    @property
    def starts_upright(self) -> bool:
        """Whether it only balances, and nothing raises the plant for it."""
        return self.setup.plant.needs_raising and balances_only(find_controller(self.spec)[0])

    def fingerprints(self) -> dict[str, int]:
        specs = zip(("controller", "balancer"), (self.spec, self.balance), self.parts, strict=True)
        return {
            f"{label}'s code or values": fingerprint(spec)
            for label, spec, part in specs
            if part and (part.own or hasattr(spec, "step"))
        }

    def prepared(self, settings: Mapping[str, Any]) -> Prepared:
        controller = borrow_controller(ExitStack(), own_copy(self.spec), settings, own_copy(self.balance))
        signals = prepare(controller, self.setup)
        check_settings_held(controller, settings)
        return Prepared(controller, signals, record_of(controller, settings), trained_files(controller))

    def parameters(self, wanted: Mapping[str, Any]) -> Parameters:
        placeholders = Parameters.placeholders(self.balance or self.spec, wanted, self.settings)
        law = self.prepared(self.settings | placeholders).controller
        is_instance = any(
            hasattr(each, "step") and not isinstance(each, type) for each in (self.spec, self.balance)
        )
        found = Parameters(law, self.settings, is_instance, unknown=set(placeholders))
        for name, spec in wanted.items():
            found.add(name, spec)
        if not wanted:
            found.add_usual(self.of_balancer)
        try:
            self._check_ranges(found)
        except InputError as error:
            hint = ". A STEP of 1 gives whole numbers, as in 5:40:1" * ("whole number" in str(error))
            raise InputError(f"{error}{hint}") from None
        return found

    def subject(self, fixed: Mapping[str, Any]) -> Subject:
        def plain(value: object) -> object:
            if not isinstance(value, np.ndarray | np.generic):
                raise TypeError(f"{type(value).__name__} is neither numbers nor text")
            return value.tolist()

        try:
            stored = msgspec.json.decode(msgspec.json.encode(fixed, enc_hook=plain))
        except TypeError as error:
            message = f"a study cannot keep these settings: {error}. Give an instance instead"
            raise InputError(message) from None
        for name, value in fixed.items():
            if isinstance(value, float) and stored[name] is None:
                number(f"in a study, {name}", value)
        return Subject(*self.parts, self.setup.plant.name, self.setup.period, stored)

    def at(self, study: Study, values: Values) -> Prepared:
        assert study.record.subject
        return self.prepared(with_values(study.record.subject.settings, values))

    def _check_ranges(self, found: Parameters) -> None:
        """Prepare it at both ends of each range and inside it, so that a mistake shows before the motor is on."""
        space = Space(found.ranges)
        base = space.values(np.full(len(space), 0.5)) | found.working
        self.prepared(with_values(found.fixed, base))
        for name, limits in space.ranges.items():
            for share in (0.0, 0.382, 1.0):
                value = limits.tidy(float(limits.at(np.array(share))))
                try:
                    self.prepared(with_values(found.fixed, base | {name: value}))
                except InputError as error:
                    raise InputError(f"the range {name}={limits} includes {value:g}, but {error}") from None

"""The saved records of what a fit's training tasks are like."""

from metareg.inference.similar.prior import Parts, Places, Prior
from metareg.inference.similar.profiles import Profiles
from metareg.models.known_tasks import KnownTasks, Scaling
from metareg.storage.layout import Layout

LAYOUTS = {
    "known_tasks": Layout(KnownTasks, "scaling prior profiles"),
    "profiles": Layout(Profiles, "columns:.m means:T,.m between:.m within:.m"),
    "scaling": Layout(Scaling, "columns:varying centre:varying scale:varying has_level"),
    "prior": Layout(Prior, "basis:width,basis parts places trust size dispersion"),
    "prior_parts": Layout(
        Parts,
        "tasks:_ weight centre:width offsets:.n,basis covariance:basis,basis rest scales:.s chances:.s log_noise:.n "
        "noise_spread",
    ),
    "places": Layout(Places, "in_cloud:T,basis p_value in_kinds:T,basis kind:T centres:_,width"),
}

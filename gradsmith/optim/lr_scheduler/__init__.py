"""Learning-rate schedules. Call a scheduler's `step` after its optimizer's."""

from gradsmith._exports import publish as _publish
from gradsmith.optim.lr_scheduler._base import LRScheduler as LRScheduler
from gradsmith.optim.lr_scheduler._combined import *
from gradsmith.optim.lr_scheduler._cycles import *
from gradsmith.optim.lr_scheduler._factors import *
from gradsmith.optim.lr_scheduler._plateau import *

# Many custom schedulers derive from this older name.
_LRScheduler = LRScheduler

_publish(globals(), also=["LRScheduler"], internal=["_base"])

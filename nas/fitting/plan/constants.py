"""The plan's shares, sizes and thresholds, each with its reason.

A share is of the time that is left when its step begins.
"""

# What a job takes besides its training steps
FIXED_SECONDS = 1.5  # to build, save, export and time a small model
FIXED_STEPS = 50  # of the reference network take as long, so a slow machine is given more
INT8_FIXED = 2  # times those seconds, to calibrate its integers and score them too
PROBED_FOR_TRAINING = 2048  # pictures. A classifier that is about to be trained needs no more
PRECISE_BN_BATCHES, NOVELTY_PICTURES = 32, 768  # as the trainer takes
TIMING_STEPS = 7  # two to warm up, and about five samples

# Scouting
SCOUT_SHARE = 0.12  # a probe is the cheapest model, but trained ones overtake it
SHORT_SCOUT_SECONDS = 45  # in a fit this short nothing beats a probe of a larger donor, so scouting gets most of it
SHORT_SCOUT_SHARE = 0.75
SHORT_SCOUT_SHARE_OF_SUBSET = 0.45  # if the probes leave pictures unused, a fine-tune gains sooner
SHORT_SCOUT_SHARE_OVER_LIMITS = 0.3  # a probe that breaks a limit is never recommended
SCOUT_SHARE_AT_CHANCE = 0.6  # until something is learnt, finding the resolution matters most
SMALLEST_SCOUTED = 64  # px. Below it, ImageNet's features fall apart
WORTH_ENLARGING = 0.9  # past the pictures' own size, each step must leave at most this share of the errors
USUAL_LARGEST = 224  # px, at which the donors were trained
WORTH_GOING_PAST = 0.75  # the same share for going past that, which is expensive
PROBED_A_SECOND = 6  # of the budget. A probe gains little from more than a few thousand pictures
FEWEST_PROBED, MOST_PROBED, MOST_PROBED_ON_GPU = 2600, 10_000, 50_000

# The teacher
TEACHER_PATCHES = (
    16,
    12,
    8,
    6,
)  # along a side. DINOv2 taught as well at 8 as at 12, though its own probe gained a point
USUAL_PATCHES = 8
MOST_ENLARGED = 2  # times the pictures' size. Beyond it, a network finds nothing new
TEACHER_SHARE = 0.15  # the most that a closer look than the usual may take
MOST_TEACHER_SHARE = 0.35  # the usual one may take this, since it adds about 3 points to every student
TEACHER_FIXED = 7  # times a small model's fixed seconds, since its files are ten times the size
FEWEST_TAUGHT = 1000  # pictures, or all of them. With fewer, its probe and its lessons are both poor
STAND_IN_SHARE = 0.12  # for the pass of the best model so far, which teaches less
FEWEST_TAUGHT_BY_STAND_IN = 256  # enough to fit the map to its features
BEHIND_OWN_MODEL = 1.5  # times its errors. Below that, the foundation model's features still teach more
WORTH_TEACHING_AGAIN = 1.5  # times the pixels that it has seen

# The sizes
BASE_RESOLUTION = 128  # px. The sizes' costs are shares of the cheapest donor's here
NEEDS_DETAIL = 0.5  # the base rises to a probe's resolution if that leaves under this share of the errors
# L is just under the stock network, M just under the same at 96 px, and S at a third.
SIZE_COSTS = {"L": 0.95, "M": 0.53, "S": 0.32}
SIZE_TIMES = {"L": 0.44, "M": 0.3, "S": 0.26}  # L has the slowest steps, and hands its learning on
SCRATCH_BASE = 0.75  # of the parent's cost, when there is no donor to set the base
LEAST_APART = 0.75  # a size costs at most this share of the one before
MOST_KEPT = 0.9  # of the parent's cost, or the result is hardly another network
# Below these shares of the parent's cost, fewer pixels lose less than fewer channels. On 99 classes, at one latency,
# 96 px with two thirds kept ended 6 points above 128 px with under two fifths. Under 96 px, losing pixels is worse.
LEAST_KEPT, LEAST_KEPT_OF_MANY_PIXELS, MANY_PIXELS = 0.28, 0.5, 96
LEAST_USED = 0.8  # of its limit. A size that fewer pixels alone would bring below this keeps more of them
SMALLEST_PRUNED = 48  # px, unless a limit can be met in no other way
FEWEST_STEPS = 100  # in which a fine-tune passes its probe
RECOVERY_STEPS = 500  # more, times the share that is pruned away. In shorter runs a lower resolution wins
ENOUGH_EPOCHS = 10  # a small dataset is not asked for more steps than this
STEP_SHARE_BEFORE_CUTS = 0.4  # a run's mean step is this much the parent's, and the rest the pruned network's
LEAST_RESOLUTION_SHARE = 0.7  # if time forces fewer pixels than this, fine-tuning a stock network buys more
STOCK_SHARE = 0.2  # for the stock networks that the sizes are compared with

# Training
MOST_EPOCHS = 20  # from pretrained weights. Three times as many gained 0.3 points on 5 classes, and lost 2 on 100
MOST_STEPS_OF_FEW_PICTURES, MOST_EPOCHS_OF_FEW_PICTURES = 1200, 60  # a small dataset gets more epochs
MOST_EPOCHS_FROM_SCRATCH = 200
REFERENCE_SHARE, REFERENCE_EPOCHS = 0.16, 3  # a reference takes the largest size at which it gets these epochs
FINISH_SHARE = 0.5  # once there are sizes. The rest is for Optuna
HASTY_GAIN = 0.75  # a last fine-tune has less time than the others had, so their gain counts to this power

# Without a donor
RACE_SHARE, PARENT_SHARE = 0.05, 0.75  # the race only has to tell two unlike networks apart
PARENT_SHARE_OF_FIT = 0.65  # its race and its own training together
HEAD_START = 1.25  # `mobile` starts faster. Against long trainings, a race understated its errors by this factor
PARENT_EPOCHS, FOR_PICTURES = 24, 10_000  # a larger network than this allows did worse on CIFAR-10 and EuroSAT
FEWEST_PARENT_EPOCHS, MOST_PARENT_EPOCHS = 8, 60

# Optuna
SEARCH_SHARE = 0.25  # for the ordinary search under --space
LEAST_KEPT_IN_TRIAL = 0.2  # a little past the sizes' own rule, which a dataset may not follow
MOST_PROPOSALS = 40  # that are drawn in search of one that there is time for
PAYING_GAIN = 0.003  # over every model that is no slower. A smaller gain is a picture or two
PATIENCE = 4  # trials in a row that do not pay
WORTH_ANOTHER_CHAIN = 1.0  # times all the earlier rounds' time

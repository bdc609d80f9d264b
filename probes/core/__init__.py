"""What every probe builds on: batches, estimates, losses and the reference strategies."""

from probes.core.batch import (
    Batch,
    Beliefs,
    Law,
    Source,
    Strategy,
    Tokens,
    as_tokens,
    check_can_halve,
    check_in_range,
    draw,
    iid_tokens,
    law_of,
)
from probes.core.belief_functions import JointBelief, MeanKernel
from probes.core.compiling import compiled, jit, report_compile_failure
from probes.core.doubts import Verdict, doubt_if_across, hedged
from probes.core.groups import Groups, Label, name_groups
from probes.core.head import Head
from probes.core.limits import (
    MAX_ATTENTION_CELLS,
    MAX_BELIEF_FEATURES,
    MAX_BELIEF_STATES,
    MAX_EDGES,
    MAX_LANDSCAPE_WEIGHTS,
    MAX_LOOKUP_CELLS,
    MAX_LOOKUP_ORDER,
    MAX_MACHINE_TOKENS,
    MAX_PRIOR_CELLS,
    MAX_TABLE_STATES,
)
from probes.core.messages import InputError, Note, OutOfScope, summarise_error
from probes.core.names import (
    BAYES,
    FREQUENCY_INFERENCE,
    POOL,
    UNIGRAM_RETRIEVAL,
    counter_name,
    counter_order,
    is_narrow,
    name_lags,
    name_numbers,
    name_step,
    series,
)
from probes.core.progress import counted, is_watched, line_cleared, progress_file, working
from probes.core.references import add_alpha, context_ids, reference_laws, same_law
from probes.core.results import (
    FEWEST_BY_DEFAULT,
    RELIABLE_SEQUENCES,
    Estimate,
    Result,
    bootstrap,
    bootstrap_each,
    columns,
    mean,
    means,
    ratio,
)
from probes.core.running import probe
from probes.core.scoring import (
    MIN_LOSS_GAIN,
    ROUNDING,
    LogProbs,
    LossGain,
    Positions,
    bayes_loss,
    divergence,
    explained_share,
    losses,
    mean_divergence,
    mean_loss,
    targets,
    window,
)
from probes.core.threads import allowed_threads, one_thread, torch_threads

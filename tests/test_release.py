"""A program that follows a release's docs keeps working. Never take from these lists."""

import inspect
from operator import attrgetter

import pytest
from typer.main import get_command

import interp
import probes
from interp.cli import commands, report

# The arguments before "*" may be given by position, so their order is fixed too.
CALLS = {
    interp: """
        source(spec) build_model(states length * seed)
        load(path * source config tokens bos length model)
        train(recipe out * seed steps overrides source start_from model callback device progress)
        construct(name out * states order length source tied code_width) plot(result)
        sweep(grid out * model callback probes scheduler workers device progress)
        Recorder(out source * length) Recorder.save(self model step) timeline(run batch)
        compare(models batch) attention(model tokens labels * heads)
        report.build(subject source * length sequences device probes only)
        Run.model(self step device) Run.checkpoints(self device) Run.map(self probe batch)
    """,
    probes: """
        algorithm(model batch * sequences seed) strategy(model batch * positions by_position)
        reliance(model batch * method) induction(model batch * max_order sequences candidates seed)
        carriers(model batch * seed) transitions(checkpoints batch * seed) counting(model batch)
        ablation(model parts batch * method) ablated(model parts batch * method) composition(model)
        counterfactuals(batch * order keep seed) patching(model batch * order edges seed)
        circuit(model batch * tolerance candidates seed) token_tables(model batch head * sequences)
        selection(model batch * seed) Batch.with_groups(self name values)
        attribution(model batch) logit_lens(model batch)
        decoding(model batch * max_lag targets counts) separation(model batch * seed)
        machine(model batch * states length seed)
        steering(model batch * targets counts lag each_site seed)
        closed_form(model batch * max_order) beliefs(model batch) blend(model batch * strategies)
        landscape(model batch * slope_tolerance curvature_tolerance iterations seed)
        Batch(tokens states labels true_law bayes_law bayes_exact order alpha strategies)
        Batch.from_tokens(tokens states * labels order) Batch.with_strategies(self strategies)
        Adapter(model token_ids bos * sites) Adapter.log_probs(self tokens) Estimate(value low high)
        bootstrap(statistic samples) Result.to_frame(self) Source.sample(self count length seed)
    """,
}
OPENING = "--source --model --config --tokens --bos --device --open"
FLAGS = {
    "train": "--out --seed --steps --set --from --device",
    "construct": "--out --states --order --length --source --untied --code-width",
    "calibrate": "--seed --zoo",
    "sweep": "--out --scheduler --workers --device",
    "reproduce": "--out --scheduler --workers",
    "explore": f"{OPENING} --length --port",
    "report": f"{OPENING} -o --json --length --sequences --only",
}
FIELDS = {
    "algorithm": "formula memory description "
    "kind order lags certain notes nearest explained counting slope counter "
    "variation candidates table",
    "strategy": "closest distance kl rivals explained loss bayes_gap bayes_exact by_position",
    "reliance": "gain notes layers",
    "induction": "together control best.name best.layer best.head best.order best.matches "
    "best.certain best.gains best.reads best.skips best.lags.attention best.lags.dominant "
    "best.lags.ratio best.lags.fit best.ablation.closest best.ablation.loss_increase",
    "carriers": "order heads restored ablation negative_image shifted notes carries",
    "circuit": "heads mlps edges backups faithfulness faithful tolerance empty without increase "
    "minimal ranking sizes sizes_frame strategy",
    "closed_form": "weights alpha discount prior unexplained null formula numbers betas",
    "blend": "fresh remembered source.weights source.unexplained source.leader source.certain",
}
FINDINGS = {
    "": "format step commit assumptions batch algorithm loss bayes_gap gain worse_than_constant "
    "strategy reliance heads matching_heads carriers circuit closed_form beliefs blend phases "
    "transitions probes sites sites_left_out counts machine separation steering",
    "batch": "source labels sequences length first_scored_position",
    "algorithm": "formula memory "
    "kind order lags certain doubts nearest explained counting slope variation "
    "candidates table",
    "strategy": "closest explained rivals kl",
    "reliance": "layer verdict certain norm_ratio attention_share skip_share mlp_share "
    "attention_direct skip_direct mlp_direct",
    "heads": "layer head role order matches certain gains lags dominant_lag reads skips carries "
    "lag_ratio lag_fit formed counting ablation",
    "heads counting": "mechanism certain evenness recency logit_effect",
    "heads ablation": "parts loss_increase closest kl",
    "matching_heads": "ablation control",
    "carriers": "order heads restored ablation negative_image shifted",
    "carriers heads": "layer head",
    "circuit": "heads mlps edges faithfulness tolerance faithful empty closest minimal increase "
    "ranking sizes",
    "circuit heads": "layer head backups",
    "circuit edges": "from to input",
    "circuit sizes": "size faithfulness random",
    "closed_form": "weights alpha discount prior unexplained null formula numbers betas",
    "phases": "strategy start end counts",
    "transitions": "from to step low high width",
}
# The algorithm; the phases; each layer's reliance; each head's order; the circuit's heads.
VERDICTS = {
    "bigram": "counts; uniform unigram bigram; both attention; 0 1; 0.0 1.0",
    "skip": "table; uniform stationary kernel; skip; 0; ",
    "trapped": "constant; uniform stationary; neither; 0; ",
    "order-4": "counts; uniform unigram 5-gram; both both; 0 4; 0.0 1.0",
    "climb-8": "counts; ; both both; 0 8; 0.0 1.0",
    "mess3": "inference; uniform bayes; either skip; 0 0 0 0; 0.0",
}


def documented_calls():
    for package, text in CALLS.items():
        for call in text.split(")")[:-1]:
            name, arguments = call.strip().split("(")
            yield pytest.param(package, name, arguments, id=name)


@pytest.mark.parametrize(("package", "name", "arguments"), list(documented_calls()))
def test_a_documented_call(package, name, arguments):
    signature = inspect.signature(attrgetter(name)(package))
    by_position, _, by_name = (part.split() for part in arguments.partition("*"))
    assert list(signature.parameters)[: len(by_position)] == by_position
    signature.bind(*by_position, **dict.fromkeys(by_name))


@pytest.mark.parametrize("name", FLAGS)
def test_the_documented_flags(name):
    every = get_command(commands.app).commands | {"report": get_command(report.app)}
    assert set(FLAGS[name].split()) <= {flag for each in every[name].params for flag in each.opts}


@pytest.mark.slow
@pytest.mark.parametrize("name", FIELDS)
def test_the_documented_fields(name, bundled, batch):
    result = getattr(probes, name)(bundled.model(), batch[:16, :48])
    assert len(attrgetter(*FIELDS[name].split())(result)) == len(FIELDS[name].split())


@pytest.mark.slow
@pytest.mark.parametrize("path", FINDINGS)
def test_the_documented_findings(path, default_report):
    _, found = default_report
    for key in path.split():
        found = found[key][-1] if isinstance(found[key], list) else found[key]
    assert set(FINDINGS[path].split()) <= found.keys()


@pytest.mark.slow
@pytest.mark.parametrize("name", VERDICTS)
def test_a_bundled_run_keeps_its_verdicts(name):
    only = ["algorithm", "phases", "reliance", "heads", "circuit"]
    found = interp.report.build(f"bundled:{name}", only=only).findings
    verdicts = [
        [found["algorithm"]["kind"]],
        [phase["strategy"] for phase in found["phases"]],
        [layer["verdict"] for layer in found["reliance"]],
        [str(head["order"]) for head in found["heads"]],
        ["{layer}.{head}".format(**head) for head in found["circuit"]["heads"]],
    ]
    assert "; ".join(map(" ".join, verdicts)) == VERDICTS[name]

"""The statements of a study, and the schedules, stopping criteria and layer selections that they accept."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Literal

from qtlc.components.defaults import DEFAULT_OPTIMIZER
from qtlc.components.registry import METRICS
from qtlc.elaborate.argument_types import (
    LabelArgument,
    SelectorsArgument,
    convert_selector,
    make_labelled_list_type,
    make_list_type,
    make_object_type,
)
from qtlc.elaborate.builtins.devices import DeviceArgument
from qtlc.elaborate.builtins.models import HeadArgument
from qtlc.elaborate.calls import CallSite
from qtlc.elaborate.cell_builder import CellBuilder
from qtlc.elaborate.errors import SemanticError
from qtlc.elaborate.registry import (
    BuiltinCategory,
    make_builtin_default,
    register_option_names,
    register_statement,
    register_value,
)
from qtlc.elaborate.search_ranges import LogUniformRange
from qtlc.elaborate.values import ValueType
from qtlc.ir.base.arguments import (
    MAX_LIST_LENGTH,
    Counting,
    Flag,
    NotNegative,
    Positive,
    Text,
    Whole,
    make_integer_type,
    make_number_type,
    one_of,
)
from qtlc.ir.base.head import FittedHead
from qtlc.ir.base.metric import DEFAULT_METRIC
from qtlc.ir.base.optimizer import Optimizer
from qtlc.ir.data import Augmentation, Corruption, Data
from qtlc.ir.model import Model, Selector
from qtlc.ir.steps import Convergence, Distillation, EarlyStopping, LayerUpdate, RateSchedule, Saved, Start, Test, Train
from qtlc.ir.study import Tuning
from qtlc.model.distillation import select_teacher_steps
from qtlc.syntax import nodes

STUDY_STATEMENTS = BuiltinCategory("Study statements")
SEARCH_RANGES = BuiltinCategory("Search ranges", ValueType.SEARCH_RANGE)
SCHEDULES = BuiltinCategory("Learning-rate schedules", ValueType.SCHEDULE)
STOPPING_CRITERIA = BuiltinCategory("Stopping criteria", ValueType.STOPPING_CRITERION)
SELECTORS = BuiltinCategory("Selections of layers", ValueType.LAYERS)
STORED_MODELS = BuiltinCategory("Stored models", ValueType.MODEL)
DISTILLATION_LOSSES = BuiltinCategory("Distillation losses", ValueType.DISTILLATION)
_DEFAULT_OPTIMIZER = make_builtin_default(DEFAULT_OPTIMIZER.word)

DataArgument = Annotated[Data, make_object_type(ValueType.DATA)]
FoldCountArgument = Annotated[int, make_integer_type(2, MAX_LIST_LENGTH)]
MetricArgument = Annotated[str, one_of(tuple(METRICS))]
RateFactorsArgument = Annotated[
    tuple[tuple[str, float], ...],
    make_labelled_list_type(
        make_number_type("a number above 0", lambda factor: factor > 0), "a list such as `[head: 10]`"
    ),
]


@register_statement("seeds", STUDY_STATEMENTS, "study")
def set_seeds(call: CallSite, n: Annotated[int, make_integer_type(1, MAX_LIST_LENGTH)], first: Whole = 0) -> None:
    """Run every cell with `n` random seeds, numbered from `first`.

    Without this statement, a study that makes a comparison has 5 seeds, and any other study has one.
    """
    call.get_builder(CellBuilder).set_seeds(n, first, call.span)


@register_statement("folds", STUDY_STATEMENTS, "study")
def set_folds(call: CallSite, k: FoldCountArgument) -> None:
    """Cross-validate: for each seed, split all samples into `k` folds, and test on each fold in turn.

    The folds are stratified and keep each group together. For leave-one-out, set `k` to the number of samples or
    groups. For data with `time=`, the folds have a rolling origin.
    """
    call.get_builder(CellBuilder).set_study_option("folds", k, call.span)


@register_statement("tuning", STUDY_STATEMENTS, "study")
def set_tuning(
    call: CallSite,
    metric: MetricArgument | None = None,
    folds: FoldCountArgument = Tuning.folds,
    trials: Counting | None = Tuning.trials,
    once: Flag = Tuning.once,
) -> None:
    """Set how `tune` selects hyperparameters.

    Candidates are scored by `metric` on the validation split of the last `train` or, if it has none, by
    cross-validation over `folds` folds of its training split. `metric` defaults to accuracy, to balanced accuracy for
    imbalanced classes, and to RMSE for regression. With `trials`, each seed tries only that many random combinations.
    With `once`, only the first seed searches, and every seed trains the candidate that it selected.
    """
    tuning = Tuning(metric or DEFAULT_METRIC, folds, trials, once)
    call.get_builder(CellBuilder).set_study_option("tuning", tuning, call.span)


@register_value("log_uniform", SEARCH_RANGES)
def make_log_uniform_range(call: CallSite, low: Positive, high: Positive) -> LogUniformRange:
    """A range from `low` to `high` for `tune`, which samples `tuning trials=` values uniformly in their logarithm."""
    if low >= high:
        raise SemanticError(f"`log_uniform` needs `low` below `high`, and is given {low:g} and {high:g}", call.span)
    return LogUniformRange(low, high)


@register_statement("start", STUDY_STATEMENTS, "study")
def add_start_step(
    call: CallSite,
    model: Annotated[Model | Saved, make_object_type(ValueType.MODEL)],
    keep: SelectorsArgument = Start.keep,
) -> None:
    """Make `model` the current model, with newly initialised weights or, for `saved(...)`, the stored ones.

    `keep` copies the selected layers, or `features`, from the previous model. The copied layers are not frozen, and
    the fitted features that fed them are copied too. A layer that is missing or has another shape is an error.
    """
    cell = call.get_builder(CellBuilder)
    cell.add_step(Start(model, cell.expand_selectors(keep), span=call.span))


@register_statement("train", STUDY_STATEMENTS, "study")
def add_train_step(
    call: CallSite,
    data: DataArgument,
    optimizer: Annotated[Optimizer, make_object_type(ValueType.OPTIMIZER)] = _DEFAULT_OPTIMIZER,
    batch: Counting = Train.batch,
    steps: Whole | None = Train.steps,
    epochs: Whole | None = Train.epochs,
    decay: Annotated[RateSchedule, make_object_type(ValueType.SCHEDULE)] | None = Train.decay,
    rates: RateFactorsArgument = (),
    best: MetricArgument | None = Train.best,
    device: DeviceArgument | None = Train.device,
    monitor: Flag = Train.monitor,
    balance: Flag = Train.balance,
    head: HeadArgument | None = Train.head,
    stop: Annotated[Convergence | EarlyStopping, make_object_type(ValueType.STOPPING_CRITERION)] | None = Train.stop,
    augment: Annotated[tuple[Augmentation, ...], make_list_type(make_object_type(ValueType.AUGMENTATION))] = (),
    views: Annotated[int, make_integer_type(1, 1000)] = Train.views,
    distill: Annotated[Distillation, make_object_type(ValueType.DISTILLATION)] | None = Train.distill,
    max_shots: Annotated[int, make_integer_type(1, 10**15)] | None = Train.max_shots,
    gradient: Annotated[Optimizer, make_object_type(ValueType.OPTIMIZER)] | None = None,
) -> None:
    """Train the weights that are not frozen on the training split of `data`, with a new `optimizer` state.

    Training lasts for `steps` batches of `batch` samples, for `epochs` epochs, or until the criterion `stop` is met.
    By default it runs to `convergence`, and a `linear` or `logistic` head that trains alone is fitted by a solver.
    `decay` schedules the learning rate, and `rates` multiplies it for the named layers. `best` keeps the weights of the
    epoch with the best value of that metric on the validation split. `device` runs the circuits in place of exact
    simulation. `monitor` records the test accuracy after each epoch, which never affects training. `balance` weights
    the classes equally in the loss. `head` is fitted after training in place of the model's solver-fitted head, so
    cells that differ only in `head` share one training run. `augment` lists random transforms of the training images.
    Each image gets up to `views` transformed copies, and each pass over the data uses the next. `distill` adds the
    predictions of the `teacher` to the loss. `max_shots` ends training before its shots exceed that number.
    `gradient=spsa` gives the optimiser SPSA estimates, from two evaluations in each step, in place of exact gradients.
    """
    if head is not None and not isinstance(head, FittedHead):
        message = f"`{head.word}` is trained by gradient descent, so it belongs in the model"
        raise SemanticError(message, call.get_argument_span("head"))
    if views != Train.views and not augment:
        raise SemanticError("`views` counts augmented images, so it needs `augment`", call.get_argument_span("views"))
    if steps is not None and epochs is not None:
        raise SemanticError("`train` takes `steps` or `epochs`, not both", call.get_argument_span("epochs"))
    if stop is not None and (steps is not None or epochs is not None):
        limit_name = "max_steps" if isinstance(stop, Convergence) else "max_epochs"
        message = "`stop` decides when training ends, so `train` cannot also have `steps` or `epochs`"
        hint = f"give the limit to the criterion, as `{limit_name}=`"
        raise SemanticError(message, call.get_argument_span("stop"), hint)
    if gradient is not None:
        optimizer = _use_gradient_estimates(optimizer, gradient, call)
    cell = call.get_builder(CellBuilder)
    if distill is not None:
        if not cell.teacher_steps:
            hint = "put `teacher` after the `train` of the teacher, or write `teacher saved(path)`"
            raise SemanticError("`distill` needs a teacher", call.get_argument_span("distill"), hint)
        distill = replace(distill, teacher=cell.teacher_steps)
    call.argument_span = call.get_argument_span("rates")
    rate_factors = []
    for label, factor in rates:
        rate_factors += [(selector, factor) for selector in cell.expand_selectors([convert_selector(label, call)])]
    step = Train(
        data=data,
        optimizer=optimizer,
        batch=batch,
        steps=steps,
        epochs=epochs,
        decay=decay,
        rates=tuple(rate_factors),
        best=best,
        device=device,
        monitor=monitor,
        balance=balance,
        head=head,
        stop=stop,
        augment=augment,
        views=views,
        distill=distill,
        max_shots=max_shots,
        span=call.span,
    )
    cell.add_step(step)


def _use_gradient_estimates(optimizer: Optimizer, estimator: Optimizer, call: CallSite) -> Optimizer:
    """Return `optimizer` with the gradient estimates of `estimator`, which is the argument `gradient=`."""
    span = call.get_argument_span("gradient")
    if estimator.perturbation_size is None or estimator.rate != Optimizer.rate:
        hint = "write `gradient=spsa` or `gradient=spsa(perturbation=0.2)`; the rate belongs to `optimizer=`"
        raise SemanticError("`gradient` takes `spsa`, without a learning rate", span, hint)
    if not optimizer.needs_gradients:
        raise SemanticError(f"`{optimizer.word}` reads no gradients", span, "use `optimizer=adam`, say")
    return replace(optimizer, spsa_perturbation=estimator.perturbation_size)


@register_statement("teacher", STUDY_STATEMENTS, "study")
def set_teacher(
    call: CallSite, model: Annotated[Model | Saved, make_object_type(ValueType.MODEL)] | None = None
) -> None:
    """Make the current model, as it is now, the teacher of each later `train` with `distill=`.

    With `saved(...)` as `model`, that checkpoint is the teacher, and the current model does not change.
    """
    cell = call.get_builder(CellBuilder)
    hint = "`start` and `train` a model and then write `teacher` alone, or write `teacher saved(path)`"
    if isinstance(model, Model):
        raise SemanticError(f"`{model.name}` is an untrained model, so it cannot be a teacher", call.span, hint)
    steps = select_teacher_steps(cell.steps) if model is None else (Start(model, span=call.span),)
    has_saved_start = any(isinstance(step, Start) and isinstance(step.model, Saved) for step in steps)
    if not has_saved_start and not any(isinstance(step, Train) for step in steps):
        raise SemanticError("`teacher` needs a trained model", call.span, hint)
    cell.teacher_steps = steps


@register_value("soft_labels", DISTILLATION_LOSSES)
def make_soft_label_loss(
    temperature: Positive = Distillation.temperature,
    weight: Annotated[
        float, make_number_type("a number from 0 to 1", lambda weight: 0 <= weight <= 1)
    ] = Distillation.weight,
) -> Distillation:
    """Minimise (1 - `weight`) times the model's loss, plus `weight` times T² times KL(teacher, student).

    The KL divergence is between the class probabilities of both models, with their logits divided by `temperature`, T.
    """
    return Distillation(temperature, weight)


@register_statement("freeze", STUDY_STATEMENTS, "study")
def freeze_layers(call: CallSite, *layers: SelectorsArgument) -> None:
    """Freeze these layers, so that later training leaves their weights exactly unchanged."""
    _add_layer_update(call, "freeze", layers)


@register_statement("thaw", STUDY_STATEMENTS, "study")
def unfreeze_layers(call: CallSite, *layers: SelectorsArgument) -> None:
    """Unfreeze these layers, so that later training updates them again."""
    _add_layer_update(call, "thaw", layers)


@register_statement("reinit", STUDY_STATEMENTS, "study")
def reinitialize_layers(call: CallSite, *layers: SelectorsArgument) -> None:
    """Reinitialise the weights of these layers. `reinit features` refits the features at the next `train`."""
    _add_layer_update(call, "reinit", layers)


def _add_layer_update(
    call: CallSite, action: Literal["freeze", "thaw", "reinit"], selector_groups: Sequence[Sequence[Selector]]
) -> None:
    cell = call.get_builder(CellBuilder)
    selectors = [selector for group in selector_groups for selector in group]
    cell.add_step(LayerUpdate(action, cell.expand_selectors(selectors), span=call.span))


@register_statement("test", STUDY_STATEMENTS, "study")
def add_test_step(
    call: CallSite,
    data: DataArgument,
    name: LabelArgument | None = None,
    corrupt: Annotated[Corruption, make_object_type(ValueType.CORRUPTION)] | None = Test.corrupt,
    device: DeviceArgument | None = Test.device,
    on: Annotated[str, one_of(("test", "validation"))._replace(name_resolution="axes")] = "test",
) -> None:
    """Score the current model on the test split of `data`, which gives one row of results.

    The row's `name` defaults to the data as written here, followed by a number if a cell has several such tests.
    `corrupt` adds noise to the pixels, before the features. `device` runs the circuits in place of exact simulation.
    `on=validation` scores the validation split instead, so that you can explore without looking at the test set.
    """
    on_validation = on == "validation"
    default_name = _get_default_test_name(call, data)
    if on_validation:
        default_name += " (validation)"
    step = Test(data, name or default_name, corrupt, device, on_validation, span=call.span)
    call.get_builder(CellBuilder).add_test(step, is_named=name is not None)


def _get_default_test_name(call: CallSite, data: Data) -> str:
    """Return a name that is the same in every cell where possible, so that a table has one column for the statement."""
    match call.arguments["data"].expression:
        case nodes.Name(name) if call.scope.get_binding_kind(name) != "parameter":
            return name
        case nodes.MemberAccess() as member:
            return member.span.text
    return data.name


@register_value("step", SCHEDULES)
def make_step_schedule(every: Counting | None = None, factor: Positive = RateSchedule.factor) -> RateSchedule:
    """Multiply the learning rate by `factor` at intervals of `every` epochs, or steps if `train` counts steps.

    The default interval is the shortest that leaves at least 1% of the initial rate at the end.
    """
    return RateSchedule("step", every, factor)


@register_value("cosine", SCHEDULES)
def make_cosine_schedule() -> RateSchedule:
    """Anneal the learning rate to 0 along half a period of a cosine."""
    return RateSchedule("cosine")


@register_value("convergence", STOPPING_CRITERIA)
def make_convergence_criterion(
    window: Counting = Convergence.window,
    max_steps: Counting = Convergence.max_steps,
    penalty: NotNegative = Convergence.penalty,
) -> Convergence:
    """Train until the mean loss over `window` steps stops improving, then anneal the rate to 0 over one more window.

    A fit that reaches `max_steps` first has not converged. `penalty` scales the L2 penalty on classical weight
    matrices, and 0 removes it.
    """
    return Convergence(window, max_steps, penalty)


@register_value("early_stopping", STOPPING_CRITERIA)
def make_early_stopping_criterion(
    metric: MetricArgument = EarlyStopping.metric,
    epochs: Counting = EarlyStopping.epochs,
    max_epochs: Counting = EarlyStopping.max_epochs,
) -> EarlyStopping:
    """Train until `metric` on the validation split has not improved for `epochs` epochs, and keep the best weights.

    A fit that reaches `max_epochs` first has not converged.
    """
    return EarlyStopping(metric, epochs, max_epochs)


@register_value("plateau", STOPPING_CRITERIA)
def make_plateau_criterion(
    metric: MetricArgument = EarlyStopping.metric,
    epochs: Annotated[int, make_integer_type(2, 100_000)] = 200,
    tolerance: Positive = 0.5,
    max_epochs: Counting = 10_000,
) -> EarlyStopping:
    """Train until `metric` on the validation split stops drifting, and keep the best weights.

    Training stops when the metric's means over the last two blocks of `epochs` epochs differ by at most `tolerance`
    times its standard deviation in the later block. A fit that reaches `max_epochs` first has not converged.
    """
    return EarlyStopping(metric, epochs, max_epochs, tolerance)


@register_value("saved", STORED_MODELS)
def make_saved_model(path: Text, unseen: Flag = Saved.unseen) -> Saved:
    """Load the model and the weights of the checkpoint at `path`, with nothing frozen.

    If its `.fingerprints` file is missing, leakage cannot be checked. Scoring it on your own data or on folds then
    requires `unseen=true`, which asserts that it was not trained on those samples.
    """
    return Saved(path, unseen)


@register_value("all", SELECTORS)
def select_all_weights() -> Selector:
    """Select every weight. As the argument `where=` of a report, it selects every cell."""
    return Selector("all")


@register_value("head", SELECTORS)
def select_head() -> Selector:
    """Select the head."""
    return Selector("head")


@register_value("features", SELECTORS)
def select_features() -> Selector:
    """Select the fitted preprocessing transforms."""
    return Selector("features")


@register_value("first", SELECTORS)
def select_first_layers(count: Whole) -> Selector:
    """Select the first `count` layers."""
    return Selector("first", count)


@register_value("last", SELECTORS)
def select_last_layers(count: Whole) -> Selector:
    """Select the last `count` layers."""
    return Selector("last", count)


register_option_names(METRICS, "A metric.")

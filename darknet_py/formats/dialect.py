"""Every difference between Darknet's forks, and how a cfg shows which fork it was written for."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from darknet_py.common.errors import DarknetError
from darknet_py.formats.cfg import Config, Section
from darknet_py.formats.weights import Header


@dataclass(frozen=True)
class Dialect:
    """The defaults are AlexeyAB's. `fork` says whose cfg words and layers it has."""

    name: str = "alexeyab"
    fork: str = "alexeyab"
    header: Header = Header(0, 2, 5)

    # Batch norm divides by sqrt(variance + inner) + outer.
    epsilon_inner: float = 1e-5
    epsilon_outer: float = 0.0
    batchnorm_has_bias: bool = True  # in the file, for a [batchnorm] section

    strided_shortcut: bool = False  # otherwise sources of other sizes add by flat index
    xnor_packs_bits: bool = True  # then groups is 1 and padding counts as -1
    dropout_probability: float = 0.2

    region_planar: bool = False  # and x, y and lone classes get their sigmoid in the buffer
    tree_descends: bool = False  # scored by objectness; otherwise by the class's probability
    tree_threshold: float = 0.5
    tree_keeps_leaves_only: bool = False  # in a classifier

    lstm_gates: str = "figo"  # their order in the file
    gru_state_first: bool = False
    rnn_has_hidden: bool = True  # otherwise the state is as wide as the output
    crnn_keys: tuple[str, str] = ("hidden", "output")
    crnn_padding: int = 0

    stretch: str = "stretch"  # the resize mode that does its stretching
    obeys_letter_box: bool = True
    obeys_nms_kind: bool = True  # otherwise the overlap is plain IoU
    detector_resize: str = "stretch"
    classifier_resize: str = "crop"
    test_threshold: float = 0.25
    detect_threshold: float = 0.24
    valid_threshold: float = 0.001
    valid_nms: float = 0.6

    # Training
    yolo_max_truths: int = 200
    region_max_truths: int = 200
    yolo_accumulates: bool = True  # box errors of truths that share a slot; otherwise last wins
    yolo_ignore_needs_class: bool = True
    iou_normalizer: float = 0.75
    region_chains_sigmoid: bool = True  # and does not weight small boxes up
    jitter_crops: bool = True  # otherwise the picture is placed on grey
    random_range: tuple[int, int] | None = None  # sides for random=1; None is around the cfg's
    cpu_norm_momentum: float = 0.1


ALEXEYAB = Dialect()
PJREDDIE = Dialect(
    name="pjreddie",
    fork="pjreddie",
    header=Header(0, 2, 0),
    batchnorm_has_bias=False,
    strided_shortcut=True,
    xnor_packs_bits=False,
    dropout_probability=0.5,
    region_planar=True,
    tree_descends=True,
    tree_keeps_leaves_only=True,
    lstm_gates="ifog",
    gru_state_first=True,
    rnn_has_hidden=False,
    crnn_keys=("hidden_filters", "output_filters"),
    crnn_padding=1,
    detector_resize="letterbox",
    classifier_resize="letterbox",
    test_threshold=0.5,
    detect_threshold=0.5,
    valid_threshold=0.005,
    valid_nms=0.45,
    yolo_max_truths=90,
    region_max_truths=30,
    yolo_accumulates=False,
    yolo_ignore_needs_class=False,
    iou_normalizer=1.0,
    region_chains_sigmoid=False,
    jitter_crops=False,
    random_range=(320, 608),
    cpu_norm_momentum=0.01,
)
# pjreddie's normalize_cpu() differs from its GPU kernel, on which the weights were trained.
PJREDDIE_CPU = replace(PJREDDIE, name="pjreddie-cpu", epsilon_inner=0.0, epsilon_outer=1e-6)
# hank-ai's Darknet::predict(), which its own programs call. It passes INTER_NEAREST to cv::resize
# in the place of a scale factor, so the default, INTER_LINEAR, applies.
HANK_AI = Dialect("hank-ai", stretch="opencv", obeys_letter_box=False, obeys_nms_kind=False)
DIALECTS = {dialect.name: dialect for dialect in (ALEXEYAB, HANK_AI, PJREDDIE, PJREDDIE_CPU)}
# Its older commands do not go through predict(): see detector.cpp and detector_map.cpp.
HANK_AI_COMMANDS = {
    "map": replace(HANK_AI, stretch="opencv-exact", obeys_nms_kind=True),
    **dict.fromkeys(("detect", "test", "valid"), Dialect(HANK_AI.name)),
}

ALIASES = {
    "network": "net",
    "conv": "convolutional",
    "deconv": "deconvolutional",
    "conn": "connected",
    "max": "maxpool",
    "avg": "avgpool",
    "local_avg": "local_avgpool",
    "soft": "softmax",
    "lrn": "normalization",
    "silence": "empty",
}


@dataclass(frozen=True)
class Vocabulary:
    """The words that only one fork knows. Keys are listed by section; '*' is any layer."""

    sections: str
    activations: str
    keys: dict[str, str]  # these change the output
    training_keys: dict[str, str]


ONLY = {
    "alexeyab": Vocabulary(
        sections="reorg3d local_avgpool sam scale_channels gaussian_yolo contrastive conv_lstm "
        "history implicit empty",
        activations="revleaky relu6 gelu swish silu mish hard_mish normalize_channels "
        "normalize_channels_softmax normalize_channels_softmax_maxval",
        keys={
            "net": "letter_box",
            "convolutional": "stride_x stride_y dilation antialiasing share_index cbn bin_output "
            "coordconv",
            "maxpool": "stride_x stride_y antialiasing maxpool_depth out_channels "
            "maxpool_zero_nonmax",
            "route": "groups group_id",
            "shortcut": "weights_type weights_normalization",
            "yolo": "scale_x_y new_coords nms_kind beta_nms",
            "rnn": "hidden logistic",
            "crnn": "hidden output size stride pad padding dilation groups xnor",
        },
        training_keys={
            "*": "clip dont_update burnin_update train_only_bn",
            "net": "learning_rate_min sgdr_cycle sgdr_mult track augment_speed "
            "sequential_subdivisions try_fix_nan weights_reject_freq equidistant_point "
            "badlabels_rejection_percentage num_sigmas_reject_badlabels ema_alpha use_cuda_graph "
            "loss_scale dynamic_minibatch optimized_memory workspace_size_limit_MB flip blur "
            "gaussian_noise mixup cutmix mosaic mosaic_bound contrastive contrastive_jit_flip "
            "contrastive_color unsupervised label_smooth_eps resize_step attention "
            "adversarial_lr max_chart_loss seq_scales show_receptive_field",
            "convolutional": "assisted_excitation sway rotate stretch stretch_sway angle "
            "grad_centr reverse stream wait_stream",
            "route": "stream wait_stream",
            "dropout": "dropblock dropblock_size_rel dropblock_size_abs",
            "yolo": "show_details max_delta counters_per_class label_smooth_eps "
            "objectness_smooth iou_normalizer obj_normalizer cls_normalizer delta_normalizer "
            "uc_normalizer iou_loss iou_thresh iou_thresh_kind resize focal_loss "
            "track_history_size sim_thresh dets_for_track dets_for_show track_ciou_norm "
            "embedding_layer",
            "region": "focal_loss resize",
            "detection": "resize",
        },
    ),
    "pjreddie": Vocabulary(
        sections="deconvolutional logistic l2norm iseg",
        activations="",
        keys={
            "*": "numload",
            "shortcut": "alpha beta",
            "reorg": "flatten extra",
            "region": "background",
            "gru": "tanh",
            "crnn": "hidden_filters output_filters",
        },
        training_keys={
            "*": "truth dontsave smooth",
            "net": "notruth random max_ratio min_ratio center clip",
            "cost": "noobj thresh",
        },
    ),
}


def named(name: str) -> Dialect:
    if name not in DIALECTS:
        raise DarknetError(f"dialect {name!r} is unknown; use auto, {', '.join(DIALECTS)}")
    return DIALECTS[name]


def in_command(name: str | Dialect, command: str) -> str | Dialect:
    """The dialect as one of Darknet's own commands runs it."""
    return HANK_AI_COMMANDS.get(command, name) if name == HANK_AI.name else name


def in_opencv(dialect: Dialect) -> Dialect:
    """The dialect as OpenCV's importer ran it, with a smaller batch-norm epsilon."""
    return replace(dialect, epsilon_inner=1e-6, epsilon_outer=0.0)


def other(dialect: Dialect) -> Dialect:
    return PJREDDIE if dialect.fork == ALEXEYAB.fork else ALEXEYAB


def kind_of(section: Section) -> str:
    return ALIASES.get(section.name, section.name)


def keys_in(table: dict[str, str], section: Section) -> list[str]:
    everywhere = table.get("*", "") if section.index >= 0 else ""
    return f"{everywhere} {table.get(kind_of(section), '')}".split()


def fork_keys(section: Section) -> list[str]:
    """Every key of this section that only one fork reads."""
    tables = (table for only in ONLY.values() for table in (only.keys, only.training_keys))
    return [key for table in tables for key in keys_in(table, section)]


def as_read_by(config: Config, dialect: Dialect) -> Config:
    """A fresh copy of the cfg, without the keys that this fork would not read."""
    copy = Config.parse(config.source, config.lines)
    fork = other(dialect).fork
    for section in copy.sections:
        for key in _telling_keys(ONLY[fork].keys, section):
            message = f"only {fork} reads {key}, so the {dialect.name} dialect ignores it"
            section.note("ignored", key, message)
        for table in (ONLY[fork].keys, ONLY[fork].training_keys):
            for key in keys_in(table, section):
                section.entries.pop(key, None)
    return copy


def _telling_keys(table: dict[str, str], section: Section) -> list[str]:
    found = [key for key in keys_in(table, section) if key in section]
    if kind_of(section) == "rnn" and "hidden" in found:
        # pjreddie's own rnn.cfg has this key, where it changes nothing.
        output = section.entries.get("output")
        if output and output.value == section.entries["hidden"].value:
            found.remove("hidden")
    return found


def _names(only: Vocabulary, section: Section) -> Iterator[tuple[int, str]]:
    if kind_of(section) in only.sections.split():
        yield section.line, f"[{section.name}]"
    entry = section.entries.get("activation")
    if entry and entry.value in only.activations.split():
        yield entry.line, f"activation={entry.value}"


def _keys(only: Vocabulary, section: Section) -> Iterator[tuple[int, str]]:
    yield from ((section.line_of(key), key) for key in _telling_keys(only.keys, section))
    entry = section.entries.get("from")
    if only is ONLY["alexeyab"] and entry and "," in entry.value.rstrip(", \t"):
        yield entry.line, "a shortcut with several sources"


def _training_keys(only: Vocabulary, section: Section) -> Iterator[tuple[int, str]]:
    yield from ((section.line_of(key), key) for key in _telling_keys(only.training_keys, section))


def from_words(config: Config, *, training: bool = False) -> tuple[Dialect, str] | None:
    """The fork that alone knows a word of the cfg, and that word."""
    for search in [_training_keys] if training else [_names, _keys]:
        found = {
            fork: word
            for fork, only in ONLY.items()
            if (word := next((w for s in config.sections for w in search(only, s)), None))
        }
        if len(found) == 1:
            ((fork, (line, text)),) = found.items()
            return DIALECTS[fork], f"only it knows {text}, on line {line}"
    return None


def from_header(header: Header | None) -> tuple[Dialect, str]:
    if header is None:
        return ALEXEYAB, "nothing in the cfg names a fork"
    dialect = PJREDDIE if header.version == PJREDDIE.header.version else ALEXEYAB
    return dialect, f"the weights have a {header.version} header"

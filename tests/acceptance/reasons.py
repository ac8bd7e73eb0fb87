"""Why each difference from 1.9.1 remains. docs/compatibility.md explains each reason.

A row has patterns for the subject, the change and the complaint. The first must match in whole.
"""

import re

import numpy as np

NOT_FINITE = r"nan|inf"
EXTREME = NOT_FINITE + r"|e\+\d\d|e-40|\d{10}"
OF_INTEGERS = "", "Arrays are not equal"
SAMPLERS = r"_(random|sample)_\w+|_npi_(bernoulli|choice|multinomial|exponential|gamma|gumbel"
SAMPLERS += r"|logistic|normal|pareto|powerd|rayleigh|uniform|weibull)(_n)?"
REGIONS = r"(_contrib_)?\w*ROI(Pooling|Align)"
IMAGE_ITERATORS = r"Image\w+Iter(_v1)?"
FUNCTIONS = r"(MX|NN)[A-Z]\w+"

REFUSALS = {
    "sizes that disagree": [
        (
            r"BatchNorm\w*|_contrib_SyncBatchNorm|IdentityAttachKLSparseReg|LeakyReLU",
            "",
            "must have",
        ),
        (
            r"Correlation|Crop|im2col|_contrib_\w*Deformable\w+|_contrib_PSROIPooling",
            "",
            "must have",
        ),
        (r"_contrib_(MultiBox\w+|Proposal|box_\w+|BilinearResize2D)", "shape", "must have"),
        (r"_contrib_interleaved_\w+", "", "must have|multiple of"),
        (r"(_mp)?_adamw_update|(mp_)?lamb_update_phase2", "of shape", "must have"),
        (r"(_npi_)?stack|softmax|_npi_(bincount|choice)", "shape|empty|more", "must have"),
        (SAMPLERS, "shape|size", "does not broadcast"),
        (
            r"_npi_(pad|identity|insert_scalar)|_slice_assign\w*",
            "",
            "entries|two numbers|broadcast",
        ),
        (r"_npi_pinv\w*", "hermitian", "square"),
        (r"_contrib_quantized_(conv|pooling)", "kernel=|layout=|same", "kernel has|one axis"),
        (r"store", "shape", "but the array has"),
        (r"CSVIter|LibSVMIter", "label_csv", "the data has 7 rows"),
        (IMAGE_ITERATORS, "aug_seq=", "nothing that resizes"),
        (r"MXNDArrayCreateFromSharedMem\w*", "shape", "holds 4 bytes"),
    ],
    "an index outside its axis": [
        (r"CTCLoss|softmax_cross_entropy|fill_element_0index|_(un)?ravel\w+", "", "has the value"),
        (r"_contrib_(box_encode|hawkesll|index_copy)", "", "has the value"),
        (REGIONS, "full of", "has the value|not a box"),
        (r"scatter_nd|_npi_insert_tensor", "", "out of bounds|outside an axis"),
        (r"SequenceLast", "full of", "has the value"),
        (r"_image_crop", "[xy]=-", "negative"),
        (r"MXNDArray(At|Slice|GetAux)\w*", r"=-?\d", "outside|index arrays"),
        (r"MXRecordIOReaderSeek", "pos=", "past its end"),
    ],
    "an axis that the array lacks": [
        (r"_contrib_index_array|(log_)?softmax|softmin|Dropout", "", "out of range"),
        (r"_npi_(delete|flip|norm|rot90|tensordot|tensorsolve|unique)", "", "out of range"),
        (r"_npi_flip|transpose", "ax[ei]s=", "twice|each axis once"),
        (
            r"L2Normalization|SVMOutput|SoftmaxOutput|_linalg_potr[fi]|_npi_choice",
            "shape",
            "at least",
        ),
        (r"_npi_norm", "", "there is no norm"),
    ],
    "a size that is not positive": [
        (r"Pooling(_v1)?|Correlation|Crop|Deconvolution|RNN", r"=.*(-[12]|\b0)", "must be"),
        (
            r"_contrib_\w*(Pooling|Pooling2D|Proposal|arange_like)",
            r"=.*(-[12]|\b0)",
            "must be|negative",
        ),
        (r"_contrib_AdaptiveAvgPooling2D", "output_size", "must have 2"),
        (r"_contrib_BilinearResize2D", "", "would have a (width|height) of 0"),
        (r"_(un)?ravel\w+", "shape=", "negative dimension|positive dimensions"),
        (r"_split_v2|_histogram", "", "must not decrease|negative|must be"),
        (r"_contrib_MultiBoxTarget|_cvcopyMakeBorder|Pooling(_v1)?", "shape", "no classes|empty"),
        (r"GridGenerator|SpatialTransformer", "", "at least 2 points"),
        (r"\w+Iter(_v1)?", "batch_size=0", "positive"),
        (r"MXPredCreateMultiThread|MXCustomFunctionRecord", "num_", r"is (0|-\d)"),
        (FUNCTIONS, r"=-\d", "the length of|negative dimension"),
    ],
    "a parameter outside its range": [
        (SAMPLERS, "", "not be negative|from 0 to 1|too few|finite sum|only (prob|logit)"),
        (r"\w+", NOT_FINITE + r"|e\+\d\d", "is NaN|NaN and|not a valid range"),
        (r"_npi_insert_scalar", "int_ind=None", "must be given"),
        (IMAGE_ITERATORS, "inter_method|^m(in|ax)_|^std_|inf|nan", ""),
        (r"(log_)?softmax|softmin", "temperature=0", ""),
    ],
    "text that is no value": [
        (r"\w+", r"=(|None|nonsense|1e\+300)$|^ctx=", r"parameter \w+ is '"),
        (IMAGE_ITERATORS, "rotate_list", "must be like"),
        (FUNCTIONS, r"=-?\d+$", "not a device type|does not exist|not an element type"),
        (
            FUNCTIONS,
            r"=-?\d+$",
            "must be 0|no parameter server|must not (fall|decrease)|no pass is under",
        ),
        (r"MXNDArrayCreateSparse\w+", "storage_type|aux", "not sparse|index arrays"),
        (FUNCTIONS, "", "not UTF-8|too long"),
        (r"MXSetEnv|MXCustomOpRegister|MXSymbolCutSubgraph", "", "is null|can't be set"),
        (r"MXReducePrecisionSymbol", "model_param_names", "no input named"),
    ],
    "a type that can't hold the result": [
        (r"argm(ax|in)|topk|_random_randint|_ravel_multi_index", "", "can't hold"),
        (r"_image_normalize|_contrib_hawkesll|_npi_pinv\w*", " as ", "floating-point type"),
        (r"_image_resize", "as bool", "bool"),
        (r"IdentityAttachKLSparseReg", " as ", "must have"),
        (r"CSVIter|LibSVMIter", "1e39", "not a value of type"),
    ],
    "a failure that 1.9.1 drops": [
        (r"store", " as ", "the updater"),
        (r"imdecode", "half missing", "cut short"),
        (IMAGE_ITERATORS, "path_imgidx=none", "can't open"),
        (r"_linalg_(potrf|inverse)|_npi_cholesky", "full of", "not positive definite|singular"),
        (FUNCTIONS, "dev_type=2", "unavailable"),
    ],
    "beyond a limit": [
        (r"\w+", "", "at most 32 axes|too large|OutOfMemoryError"),
    ],
    "not implemented": [
        (r"\w+", "bfloat16", "not supported"),
        (FUNCTIONS, "", "^NotImplementedError"),
    ],
}

DIFFERENCES = {
    "overflow and NaN": [
        (r"\w+", EXTREME, ""),
        (r"_npi_around|_linalg_trsm|norm", "decimals=65536|full of 0| as ", "(nan|inf) location"),
    ],
    "a result that no integer holds": [
        (
            r"(_npi_)?(log(2|10|1p)?|sqrt|reciprocal)|r(sq|cb)rt|arc\w+|(cos|sin)h|exp(m1)?",
            *OF_INTEGERS,
        ),
        (r"gamma(ln)?|erfinv|sigmoid|degrees|radians|_power|_rdiv_scalar", *OF_INTEGERS),
    ],
    "rounding": [
        (r"_contrib_quantized_pooling", "avg", r"Max absolute difference: 1\b"),
        (
            r"BatchNorm_v1|InstanceNorm|_contrib_SyncBatchNorm|SpatialTransformer",
            "full of 1000",
            "",
        ),
        (r"_contrib_(DeformablePSROIPooling|ROIAlign)", "as float16", "tolerance"),
        (r"_image_random_hue|_image_resize", "", r"Max absolute difference: (1|255)\b"),
        (r"_multi_adamw_update", "epsilon=-1", ""),
        (IMAGE_ITERATORS, "rotate", "tolerance|Max absolute difference"),
    ],
    "several right answers": [
        (
            r"_contrib_(re)?quantize\w*",
            r"2\] full of 0|^inputs \[0\] full of",
            "Arrays are not equal",
        ),
        (r"_linalg_(gelqf|syevd)|_npi_(svd|eig\w*|pinv\w*)", "full of", ""),
        (r"argsort|topk", "^inputs", "tolerance"),
        (r"_cvimdecode", r"cpu\(1\)", "device"),
        (r"CSVIter|ImageDetRecordIter", "round_batch=0", "tolerance"),
    ],
    "nothing to compute from": [
        (r"BatchNorm|Correlation|_npi_(norm|unique|std|var)", r"shape \(.*\b0\b", ""),
        (r"Pooling(_v1)?", "kernel=|stride=|as float16", "inf location"),
        (r"_contrib_(Multi)?Proposal", r"scales=.*\b0\)", "nan location"),
    ],
    "1.9.1 is wrong": [
        (r"_contrib_quantize(_v2|d_act)", " as u?int8", "int8"),
        (r"_contrib_requantize", "out_type=uint8", r"result\[1\]"),
        (r"_np_prod|_npi_mean", r"shape \(.*\b0\b", ""),
        (r"_np_sum|_npi_(var|std)", "dtype=|ddof=", ""),
        (r"_npi_r?mod(_scalar)?", "", "nan location"),
        (r"_npi_(around|\w*equal_scalar|greater_scalar|less_scalar)", " as ", ""),
        (r"_npi_delete|scatter_nd", "full of -1", ""),
        (r"_random_pdf_\w+|_image_random_saturation", "full of", ""),
        (r"Deconvolution", "dilate=|stride=", "tolerance"),
        (r"_contrib_BilinearResize2D", "scale_(height|width)=None|=65536", "shape"),
        (r"_contrib_MultiBox\w+", "background_id|minimum_negative_samples", ""),
        (r"_contrib_bipartite_matching", "topk", ""),
        (r"_arange|_contrib_arange_like|_multi_adamw_update", "float(16|64)", "tolerance"),
        (r"_multi_mp_lamb_update", "full of", "tolerance"),
        (r"_npi_(identity|dsplit)|_npi_pinv\w*", "shape=|axis=|hermitian=1", "tolerance"),
        (r"repeat|_split_v2|_unravel_index", "repeats=0|of shape", "shape"),
        (r"softmax", "of shape", "tolerance"),
        (r"store", "one pushed value as bool", "tolerance"),
        (r"CSVIter|LibSVMIter", "comment|NaN", ""),
    ],
}

EMPTY_ANSWER = "an answer without numbers"


def _arrays(answer):
    if isinstance(answer, np.ndarray):
        yield answer
    elif isinstance(answer, dict | list):
        for item in answer.values() if isinstance(answer, dict) else answer:
            yield from _arrays(item)


def reason_for(difference):
    trial = difference.trial
    for reason, rows in (REFUSALS if difference.refused else DIFFERENCES).items():
        for subject, change, complaint in rows:
            if (
                re.fullmatch(subject, trial.subject)
                and re.search(change, trial.change)
                and re.search(complaint, difference.complaint)
            ):
                return reason
    first = next(_arrays(difference.expected), None)
    if difference.refused and first is not None and not np.isfinite(first).any():
        return EMPTY_ANSWER
    return None

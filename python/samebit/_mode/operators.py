"""What is known of PyTorch's operators, by name. An in-place form goes by the name without its last underscore."""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# They make, move, convert or look at elements. Views need no entry.
MOVES = _names("""
    empty empty_like empty_strided empty_permuted new_empty new_empty_strided zeros zeros_like new_zeros ones ones_like
    new_ones full full_like new_full scalar_tensor eye fill zero _efficientzerotensor lift lift_fresh lift_fresh_copy
    resize resize_as _resize_output set clone copy _to_copy _copy_from _copy_from_and_resize _unsafe_view _lazy_clone
    _pin_memory is_pinned record_stream is_set_to is_same_size _has_same_storage_numel _local_scalar_dense
    _new_zeros_with_same_feature_meta _assert_async _assert_tensor_metadata sym_size sym_stride sym_numel
    sym_storage_offset detach t transpose squeeze unsqueeze as_strided unsafe_split unsafe_split_with_sizes
    cat stack _chunk_cat block_diag repeat flip roll rot90 tril triu diag_embed im2col pixel_shuffle pixel_unshuffle
    channel_shuffle constant_pad_nd reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d
    replication_pad2d replication_pad3d upsample_nearest1d upsample_nearest2d upsample_nearest3d
    _upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d
    index _unsafe_index index_select gather take embedding masked_select where masked_fill masked_scatter index_fill
    index_copy scatter select_scatter slice_scatter diagonal_scatter as_strided_scatter
    select_backward slice_backward diagonal_backward masked_scatter_backward complex _conj_physical conj_physical
    eq ne equal isnan isinf isposinf isneginf isin nonzero nonzero_static count_nonzero any all
    logical_and logical_or logical_xor logical_not
""")

# Of real elements, they compare, select, or make one IEEE operation.
EXACT = _names("""
    lt le gt ge max min amax amin aminmax argmax argmin maximum minimum fmax fmin cummax cummin sort topk kthvalue
    median nanmedian mode searchsorted bucketize _unique _unique2 unique_dim unique_consecutive
    clamp clamp_min clamp_max nan_to_num neg abs sign sgn signbit copysign floor ceil trunc round frac fmod remainder
    frexp nextafter heaviside reciprocal relu threshold threshold_backward hardtanh hardtanh_backward leaky_relu
    leaky_relu_backward _prelu_kernel _prelu_kernel_backward max_pool2d_with_indices max_pool3d_with_indices
    adaptive_max_pool2d adaptive_max_pool3d native_dropout_backward _amp_foreach_non_finite_check_and_unscale
    hardshrink_backward softshrink_backward allclose
""")

# Their bits are those of the device's generator.
RANDOM = _names("""
    rand rand_like randn randn_like randint randint_like randperm random uniform normal normal_functional bernoulli
    exponential geometric cauchy log_normal poisson multinomial native_dropout
""")

# Overloads of the above that compute more.
INEXACT_OVERLOADS = _names("scatter.reduce scatter.value_reduce scatter.reduce_out scatter.value_reduce_out")
INEXACT_OVERLOADS |= _names("round.decimals round.decimals_out")

# Collectives that only move data. A reduction's order is the communication library's.
COLLECTIVES = _names("""
    broadcast allgather _allgather_base allgather_coalesced allgather_into_tensor_coalesced gather scatter alltoall
    alltoall_base send recv recv_any_source barrier monitored_barrier all_gather_into_tensor all_gather_into_tensor_out
    all_gather_into_tensor_coalesced all_to_all_single wait_tensor
""")

# PyTorch's own decompositions of these, in torch._decomp, hold only what is routed or exact.
DECOMPOSED = _names("""
    sigmoid_backward tanh_backward silu_backward gelu_backward softplus_backward elu_backward mish_backward
    glu_backward log_sigmoid_forward log_sigmoid_backward hardswish hardswish_backward hardsigmoid hardsigmoid_backward
    softshrink hardshrink xlogy logaddexp logit logit_backward _safe_softmax _softmax_backward_data
    _log_softmax_backward_data native_layer_norm_backward native_group_norm native_group_norm_backward
    native_batch_norm_backward _weight_norm_interface nll_loss_forward nll_loss_backward nll_loss2d_forward
    nll_loss2d_backward mse_loss mse_loss_backward smooth_l1_loss smooth_l1_loss_backward huber_loss
    huber_loss_backward binary_cross_entropy binary_cross_entropy_backward binary_cross_entropy_with_logits
    soft_margin_loss soft_margin_loss_backward linalg_cross _euclidean_dist
""")

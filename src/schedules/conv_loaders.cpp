#include "schedules/conv_loaders.hpp"

#include <algorithm>
#include <memory>
#include <utility>

#include "compiler/ir/builder.hpp"
#include "schedules/conv.hpp"
#include "schedules/conv_side.hpp"

namespace samebit {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace): this file is written in the IR.
using Namer = Loader::Namer;

constexpr int bias_tensor = 3, partials_tensor = 4;

/// A coordinate, as the part that a loop over K leaves unchanged and the part that it moves.
struct Parts {
  Expr fixed, moving;

  Parts operator+(const Parts& other) const { return {fixed + other.fixed, moving + other.moving}; }
  [[nodiscard]] Expr sum() const { return (fixed.constant() == 0 ? fixed : base(fixed)) + moving; }
};

/// One access's coordinate along an index.
struct At {
  TileCoordinate coordinate;
  int tile = 0;  ///< Divides the origin, and is above the offset; 0 promises nothing.
  bool moves = false;

  [[nodiscard]] Parts follows(const Expr& value) const { return moves ? Parts{0, value} : Parts{value, 0}; }
  [[nodiscard]] Parts itself() const {
    return moves ? Parts{coordinate.offset, coordinate.origin} : follows(coordinate.sum());
  }
  /// Where no tile straddles two multiples, all of a tile's accesses share the division.
  [[nodiscard]] std::pair<Expr, Parts> divided_by(int divisor) const {
    if (tile == 0 || divisor % tile != 0) return {coordinate.sum() / divisor, follows(coordinate.sum() % divisor)};
    return {coordinate.origin / divisor, At{{coordinate.origin % divisor, coordinate.offset}, 0, moves}.itself()};
  }
};

class Loaders {
 public:
  Loaders(const ConvProduct& product, const MatmulConfig& config)
      : product_(product),
        problem_(product.problem),
        config_(config),
        sides_{ConvSide(product, 0), ConvSide(product, 1)} {
    const ConvShape& shape = problem_.shape;
    const std::int64_t pixels = std::max(shape.height.input * shape.width.input, shape.output_pixels());
    images_ = declare(interface, Scalar{"images", Type::i32, 1, as_int(max_conv_extent / pixels)});
    for (const ConvTensor tensor : all_conv_tensors) declare(interface, declaration_of(tensor));
    declare(interface, problem_.bias ? GlobalTensor{"bias", *problem_.bias, Use::input, {as_int(shape.filters)}}
                                     : GlobalTensor{"bias"});
    const std::vector<Expr> partials{as_int(product.matrices()), extent(product.m, 0), extent(product.n, 0),
                                     problem_.arithmetic.k_pieces};
    // The result's vectors divide N.
    const ConvTensor result = result_of(problem_.direction);
    const int run = std::min(product.vector_bytes(result) / size_of(problem_.layouts[result].dtype), 4);
    declare(interface, config.split ? GlobalTensor{"partials", DType::f32, Use::scratch, partials, 2, 4 * run}
                                    : GlobalTensor{"partials"});
  }

  Interface interface;

  /// In the order of MatmulInterface.
  [[nodiscard]] std::vector<Expr> scalars(const Expr& matrix) const {
    const int pieces = problem_.arithmetic.k_pieces, unit = pieces == 1 ? 1 : conv_piece_unit * pieces;
    const Expr matrices = as_int(product_.matrices());
    // A phase without taps multiplies one step of zeros, since a pipeline of TMA cannot be empty.
    const Expr k = tiles_of(max(extent(product_.k, matrix), 1), unit) * unit;
    return {matrices, extent(product_.m, 0), extent(product_.n, 0), k, matrices, matrices, real(1), real(1), pieces};
  }

  /// `at` is a matrix, a row and a column.
  [[nodiscard]] Place locate(ConvIndex rows, ConvIndex cols, const std::vector<TileCoordinate>& at,
                             const Namer& named) const {
    const ConvTensor tensor = product_.tensor_over(rows, cols);
    // The kernel that adds the pieces has tiles of its own.
    const bool is_tiled = !config_.split || tensor != result_of(problem_.direction);
    const auto along = [&](ConvIndex index) {
      return At{at[index == rows ? 1 : 2], is_tiled ? tile_of(index) : 0, index == product_.k};
    };
    const Matrix matrix = matrix_at(at[0].sum(), named);
    if (tensor == product_.pointwise)
      return in_pointwise(matrix, along(ConvIndex::pixels), along(ConvIndex::features), named);
    const Tap tap = tap_at(matrix, along(ConvIndex::window), named);
    if (tensor == product_.sliding) return in_sliding(matrix, along(ConvIndex::pixels), tap, named);
    return in_weight(matrix, along(ConvIndex::features), tap);
  }

  [[nodiscard]] Place in_bias(const std::vector<TileCoordinate>& at, const Namer& named) const {
    const Expr feature = at[product_.m == ConvIndex::features ? 1 : 2].sum();
    return {{matrix_at(at[0].sum(), named).group * as_int(product_.features) + feature}};
  }

 private:
  struct Matrix {
    Expr group;
    std::array<ConvSide::Taps, 2> taps;
  };
  /// A place in the window.
  struct Tap {
    At at;
    std::array<Expr, 2> visit;
    Parts channel;
    Expr exists;
  };
  struct Pixel {
    Expr image;
    std::array<Expr, 2> position;
  };

  /// Whether the tensor's pixels are declared as one axis: each image's, or under `joins_images` the batch's.
  [[nodiscard]] bool is_flat(ConvTensor tensor) const {
    const ConvLayout& layout = problem_.layouts[tensor];
    return product_.is_pixel_for_pixel(tensor) &&
           (layout.order == ConvOrder::channels_last ? layout.joins_images : layout.joins_rows);
  }

  [[nodiscard]] GlobalTensor declaration_of(ConvTensor tensor) const {
    static constexpr std::array names{"x", "weight", "y"};
    const ConvLayout& layout = problem_.layouts[tensor];
    const ConvExtents whole = extents_of(problem_.shape, tensor);
    const int pixels = as_int(whole[2] * whole[3]);
    std::vector<Expr> extents{tensor == ConvTensor::weight ? as_int(whole[0]) : images_, as_int(whole[1]),
                              as_int(whole[2]), as_int(whole[3])};
    if (is_flat(tensor)) extents = {images_, extents[1], 1, pixels};
    if (is_flat(tensor) && layout.joins_images) extents = {1, extents[1], 1, images_ * pixels};
    const bool is_result = tensor == result_of(problem_.direction);
    return {names.at(static_cast<std::size_t>(tensor)),
            layout.dtype,
            is_result ? Use::output : Use::input,
            extents,
            layout.order == ConvOrder::neither ? -1 : (layout.order == ConvOrder::channels_last ? 1 : 3),
            product_.vector_bytes(tensor),
            is_result ? -1 : (product_.k == ConvIndex::pixels ? 3 : 1)};
  }

  [[nodiscard]] int tile_of(ConvIndex index) const {
    if (index != product_.k) return index == product_.m ? config_.m : config_.n;
    return problem_.arithmetic.k_pieces == 1 || conv_piece_unit % config_.k == 0 ? config_.k : 0;
  }

  [[nodiscard]] Matrix matrix_at(const Expr& index, const Namer& named) const {
    const int groups = as_int(problem_.shape.groups), across = as_int(product_.phases[1]);
    return {named("group", index % groups),
            {sides_[0].taps_in(index / groups / across, named), sides_[1].taps_in(index / groups, named)}};
  }

  [[nodiscard]] Expr window_extent(const Matrix& matrix) const {
    return matrix.taps[0].count * matrix.taps[1].count * as_int(product_.window_channels);
  }

  [[nodiscard]] Expr extent(ConvIndex index, const Expr& matrix) const {
    if (index == ConvIndex::pixels) return images_ * (sides_[0].positions * sides_[1].positions);
    if (index == ConvIndex::features) return as_int(product_.features);
    return window_extent(matrix_at(matrix, [](const std::string&, const Expr& value) { return value; }));
  }

  [[nodiscard]] Tap tap_at(const Matrix& matrix, const At& at, const Namer& named) const {
    // Beyond the window, K goes on only where it is filled with zeros.
    const bool is_filled = at.moves && (problem_.arithmetic.k_pieces > 1 || product_.has_phases());
    const Expr exists = is_filled ? less(at.coordinate.sum(), window_extent(matrix)) : 1;
    const int taps = as_int(problem_.shape.taps());
    if (taps == 1) return {at, {0, 0}, at.itself(), exists};
    auto [tap, channel] = at.divided_by(as_int(product_.window_channels));
    if (product_.taps_are_inner) {
      tap = at.coordinate.sum() % taps;
      channel = at.follows(at.coordinate.sum() / taps);
    }
    tap = named("tap", tap);
    const Expr across = max(matrix.taps[1].count, 1);
    return {at, {named("tap_row", tap / across), named("tap_col", tap % across)}, channel, exists};
  }

  [[nodiscard]] Pixel pixel_at(const At& at, const Namer& named) const {
    const Expr pixel = named("pixel", at.coordinate.sum());
    const Expr line = named("pixel_line", pixel / sides_[1].positions);
    return {named("image", line / sides_[0].positions),
            {named("pixel_row", line % sides_[0].positions), named("pixel_col", pixel % sides_[1].positions)}};
  }

  [[nodiscard]] std::vector<Expr> in_flat(ConvTensor tensor, const At& pixels, const Parts& channel) const {
    if (problem_.layouts[tensor].joins_images) return {0, channel.sum(), 0, pixels.itself().sum()};
    const auto [image, pixel] = pixels.divided_by(sides_[0].positions * sides_[1].positions);
    return {pixels.follows(image).sum(), channel.sum(), 0, pixel.sum()};
  }

  [[nodiscard]] Place in_pointwise(const Matrix& matrix, const At& pixels, const At& features,
                                   const Namer& named) const {
    const Parts channel = Parts{matrix.group * as_int(product_.features)} + features.itself();
    if (is_flat(product_.pointwise)) return {in_flat(product_.pointwise, pixels, channel)};
    const Pixel pixel = pixel_at(pixels, named);
    Place place{{pixels.follows(pixel.image).sum(), channel.sum()}, 1, {0, 0}};
    for (int side = 0; side < 2; ++side) {
      const int stride = product_.has_phases() ? as_int(sides_.at(side).axis.stride) : 1;
      place.coordinates.push_back(pixels.follows(pixel.position.at(side) * stride + matrix.taps.at(side).phase).sum());
    }
    return place;
  }

  [[nodiscard]] Place in_sliding(const Matrix& matrix, const At& pixels, const Tap& tap, const Namer& named) const {
    const Parts channel = Parts{matrix.group * as_int(product_.window_channels)} + tap.channel;
    if (is_flat(product_.sliding)) return {in_flat(product_.sliding, pixels, channel), tap.exists};
    const Pixel pixel = pixel_at(pixels, named);
    Place place{{pixels.follows(pixel.image).sum(), channel.sum()}, tap.exists};
    for (int side = 0; side < 2; ++side) {
      const PixelWalk::Side& walk = sides_.at(side).walk();
      const ConvSide::Taps& taps = matrix.taps.at(side);
      place.taps.push_back(named("tap_offset", tap.visit.at(side) * taps.slope + taps.shift));
      const Parts corner = pixels.follows(pixel.position.at(side) * walk.step + walk.first);
      place.coordinates.push_back((corner + tap.at.follows(place.taps.back())).sum());
    }
    return place;
  }

  [[nodiscard]] Place in_weight(const Matrix& matrix, const At& features, const Tap& tap) const {
    Parts filter = features.itself(), channel = tap.channel;
    if (problem_.direction == ConvDirection::grad_input) std::swap(filter, channel);
    filter = Parts{matrix.group * as_int(problem_.shape.group_filters())} + filter;
    Place place{{filter.sum(), channel.sum()}, tap.exists};
    for (int side = 0; side < 2; ++side) {
      const ConvSide::Taps& taps = matrix.taps.at(side);
      place.coordinates.push_back(tap.at.follows(tap.visit.at(side) * taps.step + taps.first).sum());
    }
    return place;
  }

  const ConvProduct& product_;
  const ConvProblem& problem_;
  MatmulConfig config_;
  std::array<ConvSide, 2> sides_;
  Expr images_;
};

}  // namespace

Placement conv_placement(const ConvProduct& product, const MatmulConfig& config) {
  const auto loaders = std::make_shared<const Loaders>(product, config);
  const auto matrix = [&](ConvIndex rows, ConvIndex cols) -> Loader {
    const ConvTensor tensor = product.tensor_over(rows, cols);
    const bool is_matrix = tensor == ConvTensor::weight ||
                           (product.is_pixel_for_pixel(tensor) && product.problem.layouts[tensor].joins_images);
    return {static_cast<int>(tensor),
            [=](const std::vector<TileCoordinate>& at, const Namer& named) {
              return loaders->locate(rows, cols, at, named);
            },
            tensor == ConvTensor::weight ? 0 : 3, is_matrix ? std::nullopt : walk_through(product, tensor)};
  };
  const Loader bias{bias_tensor, [=](const std::vector<TileCoordinate>& at, const Namer& named) {
                      return loaders->in_bias(at, named);
                    }};
  const Loader partials{partials_tensor, [](const std::vector<TileCoordinate>& at, const Namer& /*named*/) {
                          return Place{{at[0].sum(), at[1].sum(), at[2].sum(), at[3].sum()}};
                        }};
  return {
      loaders->interface,
      {matrix(product.m, product.k), matrix(product.k, product.n), matrix(product.m, product.n), {}, bias, partials},
      [=](const Expr& outermost) { return loaders->scalars(outermost); }};
}

Arguments gpu_conv_arguments(const ConvCall& call, void* workspace) {
  Arguments arguments{{as_int(call.shape.images)}};
  for (const ConvTensor tensor : all_conv_tensors) {
    const ConvView& view = call.tensors[tensor];
    TensorArgument& argument = arguments.tensors.at(static_cast<std::size_t>(tensor));
    argument = {view.data, view.strides};
    argument.strides[3] = pixel_stride(view, extents_of(call.shape, tensor));
  }
  if (call.bias) arguments.tensors[bias_tensor] = {call.bias->data, {call.bias->strides[0]}};
  if (workspace == nullptr) return arguments;
  const ConvProblem problem = problem_of(call);
  const ConvProduct product(problem);
  const std::int64_t n = product.extent(product.n), plane = product.extent(product.m) * n;
  arguments.tensors[partials_tensor] = {workspace, {plane, n, 1, product.matrices() * plane}};
  return arguments;
}

}  // namespace samebit

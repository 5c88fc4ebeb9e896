#pragma once

// The ready-made source. Its items are a dataset's examples, or the places of windows in them.
//
// Invariant: an epoch's order is a function of the saved state alone. So a run resumes with the
// very next item, and every replica knows the whole order, and fills only its own part of each
// batch.

#include "data/column.h"

namespace cairnn {

class ExampleSource final : public FieldSource {
 public:
  /// Without windows, an item is an example.
  ExampleSource(const Dataset& data, const BatchOptions& options,
                const std::vector<Window>& windows = {}, std::int64_t stride = 1);

  std::vector<Field> fields() const override { return fields_; }
  std::int64_t streams() const override { return options_.batch_size; }
  void start_epoch() override;
  std::int64_t batches_left() const override;
  std::int64_t fill(StreamRange mine, std::span<const Tensor> host) override;
  void visit(ckpt::Visitor& visitor) override;
  void on_restored() override;

  /// This epoch's items.
  std::span<const std::int64_t> order() const { return order_; }

 private:
  /// What fills a field.
  struct Part {
    std::shared_ptr<const DataColumn> column;
    bool is_lengths = false;
    std::int64_t offset = 0;
    std::int64_t steps = 0;  ///< 0 for the whole entry
  };

  void add_field(Field field, Part part);
  void add_whole_column(const std::shared_ptr<const DataColumn>& column);
  void add_windows(const Dataset& data, const std::vector<Window>& windows);
  void arrange();
  void copy_item(std::int64_t item, std::int64_t stream, std::int64_t streams,
                 std::span<const Tensor> host) const;

  BatchOptions options_;
  std::int64_t stride_;
  std::vector<Field> fields_;
  std::vector<Part> parts_;
  std::shared_ptr<const DataColumn> grouped_;
  std::vector<std::int64_t> first_items_;  ///< with windows: each example's, and then the end
  std::vector<std::int64_t> order_;
  std::int64_t fingerprint_ = 0;

  // Saved.
  std::int64_t epochs_started_ = 0;
  std::int64_t items_done_ = 0;
  std::int64_t group_size_;  ///< the batch size when the epoch began
  std::int64_t saved_fingerprint_ = 0;
};

}  // namespace cairnn

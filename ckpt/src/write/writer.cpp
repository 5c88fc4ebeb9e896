#include "cairnn/ckpt/writer.h"

#include <fmt/core.h>

#include "base/text.h"
#include "write/save_queue.h"
#include "write/staged_file.h"
#include "write/zip_image.h"

namespace cairnn::ckpt {

Writer::Writer(WriterOptions options)
    : queue_(std::make_unique<SaveQueue>(with_contained_warnings(std::move(options)))) {}
Writer::~Writer() = default;

void Writer::reserve(const Plan& plan) { queue_->reserve(plan); }
std::vector<SaveResult> Writer::poll() { return queue_->poll(); }
void Writer::wait() { queue_->wait(); }

Ticket Writer::save(const Plan& plan, const Path& folder, SaveOptions options) {
  FileSystem& files = queue_->files();
  const Path target = trimmed(folder);
  if (!target.has_filename() || target.filename() == "." || target.filename() == "..") {
    throw InputError(fmt::format("a checkpoint cannot be saved as {}; name a folder in it",
                                 json_quoted(target.string())));
  }
  const SaveInfo save{.step = options.step, .metric = options.metric, .features = options.features};
  const auto stage = [&files, target, save](const Snapshot& snapshot) {
    make_dirs(files, parent_of(target));
    return stage_snapshot(files, snapshot, save, target);
  };
  return queue_->save(
      SlotLayout::of(plan), target, options.step, std::move(options.side_files),
      {stage, [&files, &warn = queue_->warn(), target] { publish(files, target, warn); }, {}});
}

Ticket Writer::save_zip(std::span<const ZipEntry> entries, const Path& file) {
  const auto image = std::make_shared<const ZipImage>(entries);
  const auto staged = std::make_shared<StagedFile>(queue_->files(), file);
  const auto stage = [image, staged](const Snapshot& snapshot) {
    image->complete(snapshot.buffer);
    staged->write({snapshot.buffer, image->layout().buffer_bytes}, image->file_bytes());
    return image->file_bytes();
  };
  return queue_->save({image, &image->layout()}, file, 0, {},
                      {stage, [staged] { staged->publish(); }, {}});
}

Ticket Writer::remove(const Path& file) {
  return queue_->after_success(file,
                               [&files = queue_->files(), file] { remove_file(files, file); });
}

}  // namespace cairnn::ckpt

#pragma once

#include <iconv.h>

#include <string>
#include <string_view>

#include "cairnn/core/error.h"

namespace cairnn::text {

/// An iconv handle. It has state, so it serves one thread and one text at a time.
class Converter {
 public:
  Converter(const char* from, const char* to) : handle_(iconv_open(to, from)) {
    if (handle_ == reinterpret_cast<iconv_t>(-1)) {
      throw Error("this system's iconv cannot read " + std::string(from) +
                  "; convert the file to UTF-8");
    }
  }
  ~Converter() { iconv_close(handle_); }
  Converter(const Converter&) = delete;
  Converter& operator=(const Converter&) = delete;

  /// Converts the front of `input`, and leaves in it all from the first invalid or incomplete
  /// sequence. With `flush`, it also gives a character that was held back to combine with the next.
  template <class Out, class In>
  std::basic_string<Out> take(std::basic_string_view<In>& input, bool flush = false) {
    // A byte makes at most one character, but for a few held back, and a character four bytes.
    constexpr std::size_t kHeldBack = 8;
    std::size_t unread = input.size() * sizeof(In);
    std::basic_string<Out> output(unread + kHeldBack, 0);
    std::size_t room = output.size() * sizeof(Out);
    char* in = reinterpret_cast<char*>(const_cast<In*>(input.data()));
    char* out = reinterpret_cast<char*>(output.data());
    if (unread > 0) iconv(handle_, &in, &unread, &out, &room);
    if (flush) iconv(handle_, nullptr, nullptr, &out, &room);
    input.remove_prefix(input.size() - unread / sizeof(In));
    output.resize(output.size() - room / sizeof(Out));
    return output;
  }

 private:
  iconv_t handle_;
};

}  // namespace cairnn::text

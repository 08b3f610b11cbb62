#include "tools/analysis/pattern.h"

#include <cctype>

namespace vramtrace {
namespace {

bool IsInWord(char letter) {
  const auto byte = static_cast<unsigned char>(letter);
  return std::isalnum(byte) != 0 || byte == '_' || byte >= 0x80;
}

bool IsBoundary(std::string_view text, size_t index) {
  return index == 0 || index == text.size() || !IsInWord(text[index - 1]) || !IsInWord(text[index]);
}

}  // namespace

bool Matches(std::string_view pattern, std::string_view text) {
  const bool from_start = pattern.starts_with('^');
  pattern.remove_prefix(from_start ? 1 : 0);
  const bool to_end = pattern.ends_with('$');
  pattern.remove_suffix(to_end ? 1 : 0);
  // Each piece between stars takes its earliest place, which leaves the most room for the rest.
  for (size_t start = 0, at = 0;;) {
    const size_t star = pattern.find('*', start);
    const std::string_view piece = pattern.substr(start, star - start);
    const auto fits = [&] {
      const size_t end = at + piece.size();
      return (start != 0 || (from_start ? at == 0 : IsBoundary(text, at))) &&
             (star != std::string_view::npos || (to_end ? end == text.size() : IsBoundary(text, end)));
    };
    while ((at = text.find(piece, at)) != std::string_view::npos && !fits()) ++at;
    if (at == std::string_view::npos || star == std::string_view::npos) return at != std::string_view::npos;
    at += piece.size();
    start = star + 1;
  }
}

}  // namespace vramtrace

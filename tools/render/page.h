// Text for a terminal: at most 100 columns wide, and with the user's names never able to control it.
#pragma once

#include <ostream>
#include <string>
#include <string_view>
#include <vector>

namespace vramtrace {

inline constexpr size_t kPageColumns = 100;

enum class Tone : uint8_t { kPlain, kBold, kFaint, kWarning, kCritical };

// These take text that has been made printable.
size_t Columns(std::string_view text);
std::string Shortened(std::string_view text, size_t columns);  // Ends in "..." if it is cut.

// Every function here makes its text printable.
class Page {
 public:
  Page(std::ostream& out, bool colour) : out_(out), colour_(colour) {}

  void Blank() { out_ << '\n'; }
  // Cut at the edge.
  void Line(std::string_view text, Tone tone = Tone::kPlain);
  // Wrapped, with `lead` before the first line and as many spaces before the others.
  void Paragraph(std::string_view lead, std::string_view text, Tone tone = Tone::kPlain);

  // `layout` has a letter for each column: 'r' and 'l' align it, and '~' is 'l' but shrinks to fit.
  using Row = std::vector<std::string>;
  void Table(std::string_view layout, std::vector<Row> rows);

 private:
  void Write(std::string_view printable, Tone tone);

  std::ostream& out_;
  bool colour_;
};

}  // namespace vramtrace

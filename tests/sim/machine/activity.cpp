#include "tests/sim/machine/activity.h"

#include <atomic>

namespace sim::machine {
namespace {

std::atomic<void (*)(const Activity&)> current_listener;

}  // namespace

void listen(void (*listener)(const Activity&)) { current_listener = listener; }

void announce(const Activity& activity) {
  if (auto* listener = current_listener.load()) listener(activity);
}

}  // namespace sim::machine

#pragma once

#include <ostream>

#include "tools/analysis/calibration.h"
#include "tools/render/page.h"

namespace vramtrace {

void WriteCalibration(const CalibrationResult& result, Page& page);
void WriteCalibrationJson(const CalibrationResult& result, std::ostream& out);

}  // namespace vramtrace

#pragma once

#include <tilewright/tilewright.h>

#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "plan/bad_index_report.h"
#include "plan/plan.h"

struct tw_device {
  std::shared_ptr<tilewright::Runtime> runtime;
  std::shared_ptr<tilewright::BadIndexReport> report;
};

struct tw_plan {
  std::shared_ptr<tilewright::Runtime> runtime;  // so that a plan may outlive its tw_device
  std::shared_ptr<tilewright::BadIndexReport> report;
  tilewright::Plan plan;
  std::string problem;
  std::vector<tw_bucket> buckets;
  // What the buckets point to. A deque never moves its elements.
  std::deque<std::string> bucket_strings;
  std::deque<tw_skipped_rung> skipped_rungs;
  std::deque<std::vector<const tw_skipped_rung*>> skipped_lists;
};

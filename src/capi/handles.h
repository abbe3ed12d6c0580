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
  std::deque<std::string> bucket_strings;  // a deque never moves them
};

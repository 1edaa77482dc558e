#pragma once

#include "base/fail.h"
#include "base/json.h"
#include "base/value.h"

#pragma once

#include "agent/template_process.h"

namespace waypost::python {

// Duplicates the descriptor with that number, since Python keeps the original.
Descriptor duplicate(const Value& number);
// Reads the options "command", "environment" and "payload".
TemplateProgram template_program(const Value& options);

}  // namespace waypost::python

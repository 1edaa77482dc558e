#pragma once

#include "agent/template_process.h"

namespace waypost::python {

// Of a descriptor that Python keeps.
Descriptor duplicate(const Value& number);
// From the options "command", "environment" and "payload".
TemplateProgram template_program(const Value& options);

}  // namespace waypost::python

/* What the broker and the guest's recorder share. A process can have only one tracer, so the
 * recorder redirects its commands' calls itself when it sees one end with this error. */
#pragma once
#include <limits.h>

enum { WANTS_REDIRECT = 4000, RED_ZONE = 128, PATH_ROOM = NAME_MAX + 33 };
#define SPARE_STACK(pointer) ((pointer) - RED_ZONE - PATH_ROOM)

#include "spin.h"

__attribute__((noinline)) static void stripped_away(double seconds) { spin(seconds); }

void in_plugin(double seconds) { stripped_away(seconds); }

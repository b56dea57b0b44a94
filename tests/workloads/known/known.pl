# known.pl MODE MILLISECONDS: runs a known stack. The process is named `started` meanwhile.
use strict;

sub now { 1000 * (times)[0] }
sub rename_process { open(my $file, '>', '/proc/self/comm'); print $file @_ }

sub spin { my $i = 0; $i++ while $i < 100_000 } # spin

package Shop::Cart {
    sub size { main::spin() } # method
    sub outer { bless({})->size } # outer
}

sub repeat {
    my ($mode, $deadline) = (main->can($_[0]), now() + $_[1]);
    $mode->() while now() < $deadline; # repeat
}

sub plain { Shop::Cart::outer() } # plain
sub recurse { $_[0] ? recurse($_[0] - 1) : plain() } # recurse
sub deep { recurse(300) } # deep
sub native { require List::Util; List::Util::first(sub { plain() }, 1) } # native
sub sorted { my @all = sort { eval { plain() }; 0 } 1, 2 } # sorted

sub leaf { $_[0] * $_[0] }
sub area { leaf($_[0]) + 1 }
sub sum { my $sum = 0; $sum += area($_) for 1 .. 1000 }
sub calls { sum() }

# Each subroutine is freed, and one of the other name gets its addresses.
sub define { eval "sub $_[0] { spin() } $_[0]()"; delete $main::{$_[0]} }
sub even { define('Even') }
sub odd { define('Oddd') }
sub churn { even(); odd() }

sub stuck {
    syswrite STDOUT, "ready\n";
    sleep; # stuck
}

sub run {
    rename_process('started');
    repeat(@_); # run
    rename_process('ended');
}

my ($mode, $milliseconds) = @ARGV;
repeat($mode =~ /thread|fork|stuck/ ? 'plain' : $mode, 300);
if ($mode eq 'thread') {
    require threads;
    threads->create(sub { run('plain', $milliseconds) })->join; # start
} elsif ($mode eq 'fork') {
    my $child = fork;
    $child ? wait : run('plain', $milliseconds); # start
} else {
    run($mode, $milliseconds); # start
}

# Each chart is a Plotly figure with references to the data of src/views/chart_data.h. binder.py
# fills them in for Python, and the page's binder.js for the browser. Both know only these forms:
#
#   $a.b                  The value at that path.
#   "x${a.b}"             Text or a key, with the value at that path in it.
#   {$do: [...]}          In a list, these items in its place. It may have, in this order:
#     $for: a, $in: list  once for each item, as `a`, with its a.place and Plotly's a.suffix;
#     $let: {a: value}    with these names;
#     $if: [values]       only if none of these is null, false or an empty list.
#   $merge: [maps]        In a map, the keys of these maps too.
#
# A trace of trials has `$trials: [lists]` and draws those that are in every list, in the order of
# the first, `$except` those in other lists. A column has a cell for each trial:
#
#   $points: {x: column}  A point for each trial that has every cell. Of a list, the last counts.
#   $lines: {x: [parts]}  A line for each trial. A part is a constant, or a column of values or of
#                         lists. A key that has a single value repeats it along the line.
#
# A trace without points is dropped, and a name appears once in the legend. Only SVG traces are
# used, since WebGL needs a GPU to be quick, and a page that allows eval.
#
# Besides the data, the caller gives the chosen `metrics` and `params`, the `selected` trials, a
# `theme`, and the `options`: the `rows` and `columns` of subplots, and the curves' `across` and
# `scale`. A chart says how many `metrics` and `params` it takes, at least and at most, and what it
# means if it is `empty`.

themes:
  light:
    {card: "#ffffff", ink: "#1b2028", muted: "#626b7a", rule: "#e1e4ea", mark: "#e2590b",
     finished: "#1d63d1", unfinished: "#0e9488", stopped: "#8b94a3", infeasible: "#b0479f",
     failed: "#c92a2a", off_scale: "#96650a", bands: ["#a9cbe8", "#5590d6", "#10358c"],
     surface: [[0, "#f6f9fc"], [0.6, "#d3e7f2"], [1, "#86c0dc"]]}
  dark:
    {card: "#1a1e26", ink: "#e4e8ef", muted: "#98a2b3", rule: "#2d333f", mark: "#ff9a4d",
     finished: "#72a9ff", unfinished: "#5fd4c6", stopped: "#7b8494", infeasible: "#e08bd2",
     failed: "#ff7f7f", off_scale: "#e0b352", bands: ["#394a7d", "#5286d6", "#a5e3ff"],
     surface: [[0, "#1d222c"], [0.6, "#22344f"], [1, "#2a5688"]]}

parts:
  - &style
    template:
      layout:
        paper_bgcolor: $theme.card
        plot_bgcolor: $theme.card
        font: {family: "system-ui, sans-serif", size: 12, color: $theme.ink}
        margin: {l: 56, r: 24, t: 36, b: 44}
        legend: {orientation: h, x: 0, y: 1.01, yanchor: bottom}
        showlegend: true
        hovermode: closest
        hoverlabel: {align: left, bgcolor: $theme.card, font: {color: $theme.ink}}
        xaxis: &axis
          {automargin: true, zeroline: false, gridcolor: $theme.rule, exponentformat: e,
           minexponent: 8, tickfont: {color: $theme.muted}, title: {standoff: 8}}
        yaxis: *axis
  - &grid {rows: $options.rows, columns: $options.columns, pattern: independent, ygap: 0.3}

  # How the trials that did not simply finish are told apart, without relying on colour alone.
  - &stopped {key: stopped, title: stopped early, symbol: circle-open, dash: dot}
  - &infeasible {key: infeasible, title: breaks a constraint, symbol: square-open, dash: dash}
  - &failed {key: failed, title: failed, symbol: x, dash: dashdot}
  - &classes
    - *stopped
    - *infeasible
    - *failed
    - {key: unfinished, title: not finished, symbol: triangle-right}
    - {key: finished, title: finished, symbol: circle}

  # A dot for each trial. It needs the axes `x` and `y`, the `metric` to name on hover, the `scaled`
  # axes, which may have trials off their scale, and the subplot's `suffix`.
  - &dots
    - $for: class
      $in: *classes
      $do:
        - &dot
          type: scatter
          mode: markers
          name: $class.title
          xaxis: x${suffix}
          yaxis: y${suffix}
          hovertemplate: "%{hovertext}<br><b>${metric.title}: %{text}</b><extra></extra>"
          marker: {symbol: $class.symbol, color: "$theme.${class.key}", size: 7, opacity: 0.8}
          $trials: ["$trials.${class.key}"]
          $except: [{$for: axis, $in: $scaled, $do: [$axis.off_scale]}]
          $points:
            {x: $x.position, y: $y.position, text: $metric.text, hovertext: $trials.hover,
             customdata: $trials.index}
    - $for: metric
      $in: $scaled
      $do:
        - <<: *dot
          name: off the scale
          marker: {symbol: diamond, color: $theme.off_scale, size: 8}
          $trials: [$metric.off_scale]
          $except: []
    - <<: *dot
      name: $trials.leaders_name
      marker: {symbol: circle-open, color: $theme.mark, size: 13, line: {width: 2}}
      $trials: [$trials.leaders]
      $except: []
    - <<: *dot
      name: selected
      marker: {symbol: circle-open, color: $theme.ink, size: 18, line: {width: 2}}
      $trials: [$selected]
      $except: []

  # The groups of trials that share a line's style, from the back to the front. Each has its `rows`.
  - &line_groups
    - $for: class
      $in: [*stopped, *infeasible, *failed]
      $do:
        - {title: $class.title, rows: "$trials.${class.key}", except: [], symbol: $class.symbol,
           line: {color: "$theme.${class.key}", width: 1, dash: $class.dash}}
    - $for: band
      $in: $ranking.bands
      $do:
        - {title: $band.title, rows: $band.trials, symbol: circle,
           except: [$trials.stopped, $trials.infeasible, $trials.failed],
           line: {color: "$theme.bands.${band.place}", width: 1.2}}
    - {title: $trials.leaders_name, rows: $trials.leaders, except: [], symbol: circle,
       line: {color: $theme.mark, width: 2}}
    - {title: selected, rows: $selected, except: [], symbol: circle,
       line: {color: $theme.ink, width: 3}}

style: *style

charts:
  history:
    title: History
    empty: No trial has a value of the metric.
    metrics: [1, 8]
    params: [0, 0]
    data:
      - $for: metric
        $in: $metrics
        $let: {x: {position: $trials.index}, y: $metric, scaled: [$metric], suffix: $metric.suffix}
        $do:
          - $do: *dots
          - $if: [$metric.best_so_far]
            $do:
              - {type: scatter, mode: lines, name: best so far, hoverinfo: skip,
                 xaxis: "x${suffix}", yaxis: "y${suffix}",
                 x: $metric.best_so_far.trial, y: $metric.best_so_far.value,
                 line: {shape: hv, color: $theme.mark, width: 1.5}}
    layout:
      <<: *style
      grid: *grid
      $merge:
        - $for: metric
          $in: $metrics
          $do: [{"xaxis${metric.suffix}": {title: {text: trial}}, "yaxis${metric.suffix}": $metric.layout}]

  curves:
    title: Curves
    empty: No trial has a value of the metric.
    metrics: [1, 8]
    params: [0, 0]
    data:
      - $for: metric
        $in: $metrics
        $let: {ranking: $metrics.0}
        $do:
          - $for: group
            $in: *line_groups
            $do:
              - &curve
                type: scatter
                name: $group.title
                xaxis: x${metric.suffix}
                yaxis: y${metric.suffix}
                hovertemplate: "<b>%{hovertext}</b><br>${metric.title}: %{y:.6~g}<br>${options.across}: %{x}<extra></extra>"
                $trials: [$group.rows]
                $except: $group.except
                mode: lines
                line: $group.line
                $lines:
                  {x: ["$metric.curves.${options.across}"], y: [$metric.curves.value],
                   hovertext: [$trials.label], customdata: [$trials.index]}
              # A curve of one point has no line, so each ends in a dot.
              - <<: *curve
                mode: markers
                marker: {symbol: $group.symbol, color: $group.line.color, size: 5}
                $lines: null
                $points:
                  {x: "$metric.curves.${options.across}", y: $metric.curves.value,
                   hovertext: $trials.hover, customdata: $trials.index}
    layout:
      <<: *style
      grid: *grid
      $merge:
        - $for: metric
          $in: $metrics
          $do:
            - xaxis${metric.suffix}: {title: {text: $options.across}}
              yaxis${metric.suffix}:
                title: {text: $metric.title}
                minorloglabels: complete
                $merge: ["$metric.curves.axes.${options.scale}.layout"]

  slices:
    title: Slices
    empty: No trial has both the parameter and the metric.
    metrics: [1, 1]
    params: [1, 24]
    data:
      - $for: x
        $in: $params
        $let: {y: $metrics.0, metric: $metrics.0, scaled: $metrics, suffix: $x.suffix}
        $do: *dots
    layout:
      <<: *style
      grid: *grid
      $merge:
        - $for: x
          $in: $params
          $do:
            - xaxis${x.suffix}: $x.layout
              yaxis${x.suffix}: {matches: y, $merge: [$metrics.0.layout, {title: {text: ""}}]}
        # A long title on each would run into the subplot beside it.
        - yaxis: $metrics.0.layout

  contour:
    title: Contour
    empty: No trial has both parameters and the metric.
    metrics: [1, 1]
    params: [2, 2]
    data:
      - $let: {x: $params.0, y: $params.1, metric: $metrics.0, scaled: $metrics, suffix: ""}
        $do:
          # Plotly keeps the last value that it is given for a cell, which is here the best. The
          # text is there to leave out the trials that have no value.
          - type: contour
            connectgaps: true
            hoverinfo: skip
            colorscale: $theme.surface
            reversescale: $metric.prefers_low
            line: {width: 0.5, color: $theme.rule}
            colorbar:
              {title: {text: $metric.title, side: right}, thickness: 12, outlinewidth: 0,
               tickvals: [{$for: tick, $in: $metric.ticks, $do: [$tick.height]}],
               ticktext: [{$for: tick, $in: $metric.ticks, $do: [$tick.text]}]}
            $trials: [$metric.ranked]
            $except: [$trials.infeasible]
            $points: {x: $x.cell, y: $y.cell, z: $metric.height, text: $metric.position}
          - $do: *dots
    layout:
      <<: *style
      xaxis: {showgrid: false, $merge: [$params.0.layout]}
      yaxis: {showgrid: false, $merge: [$params.1.layout]}

  # Plotly's own parallel coordinates need WebGL, and have no hover, log axis or missing value.
  parallel:
    title: Parallel
    empty: There is no trial.
    metrics: [1, 8]
    params: [1, 40]
    data:
      - $let: {ranking: $metrics.0, axes: &axes [{$do: $params}, {$do: $metrics}]}
        $do:
          - $for: group
            $in: *line_groups
            $do:
              - type: scatter
                mode: lines
                name: $group.title
                line: $group.line
                hovertemplate: "%{hovertext}<br><b>${ranking.title}: %{text}</b><extra></extra>"
                $trials: [$group.rows]
                $except: $group.except
                $lines:
                  x: [{$for: axis, $in: $axes, $do: [$axis.place]}]
                  y: [{$for: axis, $in: $axes, $do: [$axis.height]}]
                  text: [$ranking.text]
                  hovertext: [$trials.hover]
                  customdata: [$trials.index]
          - $for: axis
            $in: $axes
            $do:
              - {type: scatter, mode: markers, showlegend: false, hoverinfo: skip,
                 x: [{$for: tick, $in: $axis.ticks, $do: [$axis.place]}],
                 y: [{$for: tick, $in: $axis.ticks, $do: [$tick.height]}],
                 marker: {symbol: line-ew-open, color: $theme.ink, size: 6}}
    layout:
      <<: *style
      margin: {l: 24}
      annotations:
        - $for: axis
          $in: *axes
          $do:
            - $for: tick
              $in: $axis.ticks
              $do:
                - {x: $axis.place, y: $tick.height, text: $tick.text, showarrow: false, xanchor: right,
                   xshift: -4, borderpad: 0, bgcolor: $theme.card, opacity: 0.9, font: {size: 11}}
      xaxis:
        tickvals: [{$for: axis, $in: *axes, $do: [$axis.place]}]
        ticktext: [{$for: axis, $in: *axes, $do: [$axis.label]}]
        tickfont: {color: $theme.ink}
        gridcolor: $theme.muted
      yaxis: {visible: false}

  importances:
    title: Importances
    empty: The importances cannot be estimated.
    metrics: [1, 8]
    params: [0, 0]
    data:
      - $for: metric
        $in: $importances
        $if: [$metric.shares]
        $do:
          - {type: bar, orientation: h, showlegend: false, x: $metric.shares, y: $metric.places,
             xaxis: "x${metric.suffix}", yaxis: "y${metric.suffix}", width: 0.6,
             marker: {color: $theme.bands.1}, error_x: {array: $metric.errors, color: $theme.ink, thickness: 1},
             hovertext: $metric.labels, hovertemplate: "%{hovertext}: %{x:.1%}<extra></extra>"}
    layout:
      <<: *style
      grid: {<<: *grid, xgap: 0.3}
      $merge:
        - $for: metric
          $in: $importances
          $do:
            - xaxis${metric.suffix}: {title: {text: $metric.title}, tickformat: .0%, rangemode: nonnegative}
              yaxis${metric.suffix}:
                {tickvals: $metric.places, ticktext: $metric.labels, showgrid: false,
                 ticklabelstandoff: 6, tickfont: {color: $theme.ink}}

  pareto:
    title: Front
    empty: No trial has both metrics.
    metrics: [2, 2]
    params: [0, 0]
    data:
      - $let: {x: $metrics.0, y: $metrics.1, metric: $metrics.1, scaled: $metrics, suffix: ""}
        $do:
          - $if: [$x.front_steps, $y.front_steps]
            $do:
              - {type: scatter, mode: lines, showlegend: false, hoverinfo: skip,
                 line: {shape: $x.front_steps, color: $theme.mark, width: 1},
                 $trials: [$trials.leaders], $points: {x: $x.position, y: $y.position}}
          - $do: *dots
    layout:
      <<: *style
      xaxis: $metrics.0.layout
      yaxis: $metrics.1.layout
      $merge:
        - $for: axis
          $in: $metrics
          $if: [$axis.front_note]
          $do: [{title: {text: $axis.front_note, font: {size: 12}, x: 0.01, y: 0.01, yanchor: bottom}, margin: {b: 68}}]

# The curves of a manager's run. Each of the `metrics` has its own `x`, `y` and Plotly `mode`. The
# `restarts` each have a `step`, and `saves` lists the checkpoints' steps, with as many `zeros`.
run:
  empty: No number has been reported.
  data:
    - $for: metric
      $in: $metrics
      $do:
        - {type: scatter, mode: $metric.mode, showlegend: false, x: $metric.x, y: $metric.y,
           xaxis: "x${metric.suffix}", yaxis: "y${metric.suffix}",
           line: {color: $theme.finished, width: 1.3}, marker: {size: 5},
           hovertemplate: "${metric.title}: %{y:.6~g}<br>${options.across}: %{x:,}<extra></extra>"}
    - $if: [$saves, $metrics]
      $do:
        - {type: scatter, mode: markers, name: checkpoint, x: $saves, y: $zeros, yaxis: y99,
           cliponaxis: false, marker: {symbol: triangle-up, color: $theme.mark, size: 9},
           hovertemplate: "checkpoint of step %{x:,}<extra></extra>"}
  layout:
    <<: *style
    grid: {<<: *grid, xgap: 0.15}
    shapes:
      - $for: metric
        $in: $metrics
        $do:
          - $for: restart
            $in: $restarts
            $do:
              - {type: line, x0: $restart.step, x1: $restart.step, y0: 0, y1: 1, layer: below,
                 xref: "x${metric.suffix}", yref: "y${metric.suffix} domain",
                 line: {color: $theme.muted, width: 1, dash: dot}}
    $merge:
      - $for: metric
        $in: $metrics
        $do:
          - xaxis${metric.suffix}: {title: {text: $options.across}}
            yaxis${metric.suffix}:
              {title: {text: $metric.title}, type: $options.scale, minorloglabels: complete}
      # The checkpoints are marked along the foot of the first subplot.
      - $if: [$saves, $metrics]
        $do: [{yaxis99: {overlaying: y, range: [0, 1], visible: false, fixedrange: true}}]

"""Route the metadata of the selector's `fit` to the estimator, the scorers and the splitter."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from sklearn import get_config
from sklearn.frozen import FrozenEstimator
from sklearn.utils.metadata_routing import MetadataRequest, MetadataRouter

# Maps a method's parameter to the name of the metadata that it requests, or False if it declines.
type Requests = dict[str, str | bool]


class RoutedParams(NamedTuple):
    """The keyword arguments for the estimator, for each scorer and for the splitter.

    `fit_params` keeps the user's names, because it is routed again in each fold. The other fields
    use the parameter names of the method that receives them.
    """

    fit_params: dict[str, Any]
    score_params: list[dict[str, Any]]
    split_params: dict[str, Any]


def make_selector_request(selector: Any, own_request: MetadataRequest) -> MetadataRequest:
    """Extend the selector's `own_request` by what its estimator, scorer and splitter request.

    A router would also claim the metadata that they merely accept. A Pipeline could then not pass
    that to another step.
    """
    for name, method in [("estimator", "fit"), ("scoring", "score"), ("cv", "split")]:
        routing = get_routing(getattr(selector, name))
        if routing is not None:
            for requested_name in routing.consumes(method, _list_aliases(routing)):
                if own_request.fit.requests.get(requested_name) is None:
                    own_request.fit.add_request(param=requested_name, alias=True)
    return own_request


def get_routing(consumer: Any) -> MetadataRequest | MetadataRouter | None:
    """Return the routing of `consumer`, or None if it does not support routing or is frozen."""
    if isinstance(consumer, FrozenEstimator | type):
        return None
    if not hasattr(consumer, "get_metadata_routing"):
        return None
    try:
        return consumer.get_metadata_routing()
    except NotImplementedError:
        return None


def route_metadata(
    params: dict[str, Any],
    selector_params: Mapping[str, Any],
    estimator: Any,
    scorers: Sequence[Any],
    cv: Any,
) -> RoutedParams:
    """Distribute the arguments of the selector's `fit` among its consumers.

    `selector_params` are the arguments that `fit` names, such as `groups`, and `params` are its
    other keyword arguments. The estimator receives the `params` that it requests and, as without
    routing, those that no scorer or splitter requests.
    """
    if not get_config()["enable_metadata_routing"]:
        return RoutedParams(fit_params=params, score_params=[{} for _ in scorers], split_params={})

    metadata = params | {
        name: value for name, value in selector_params.items() if value is not None
    }
    score_requests = [_get_requests(scorer, "score") for scorer in scorers]
    split_requests = _get_requests(cv, "split")
    excluded_names = {
        name for requests in (*score_requests, split_requests) for name in requests.values()
    }
    estimator_routing = get_routing(estimator)
    if estimator_routing is not None:
        excluded_names -= estimator_routing.consumes("fit", params)
    return RoutedParams(
        fit_params={name: value for name, value in params.items() if name not in excluded_names},
        score_params=[_select_score_params(requests, metadata) for requests in score_requests],
        split_params=_select_requested_params(split_requests, metadata),
    )


def _list_aliases(routing: MetadataRequest | MetadataRouter) -> set[str]:
    """Return the names under which any method of `routing` could request metadata."""
    if isinstance(routing, MetadataRouter):
        return {name for _, route in routing for name in _list_aliases(route.router)}
    return {
        alias if isinstance(alias, str) else parameter
        for method_request in vars(routing).values()
        for parameter, alias in getattr(method_request, "requests", {}).items()
    }


def _get_requests(consumer: Any, method: str) -> Requests:
    """Return the requests that `consumer` has set for `method`."""
    method_request = getattr(get_routing(consumer), method, None)
    aliases = getattr(method_request, "requests", {})
    return {
        parameter: parameter if alias is True else alias
        for parameter, alias in aliases.items()
        if alias is not None
    }


def _select_requested_params(requests: Requests, metadata: Mapping[str, Any]) -> dict[str, Any]:
    return {
        parameter: metadata[name]
        for parameter, name in requests.items()
        if isinstance(name, str) and name in metadata
    }


def _select_score_params(requests: Requests, metadata: Mapping[str, Any]) -> dict[str, Any]:
    """Return a scorer's keyword arguments, given that scorers receive the weights by default."""
    score_params = _select_requested_params(requests, metadata)
    if requests.get("sample_weight") == "sample_weight":
        score_params.pop("sample_weight", None)
    elif "sample_weight" in requests and "sample_weight" in metadata:
        # The scorer declines the weights, or requests other ones. None overrides the default.
        score_params.setdefault("sample_weight", None)
    return score_params
